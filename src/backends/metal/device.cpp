#include "backends/metal/device.h"

#include <algorithm>

namespace temper::metal {

Device::Device(std::unique_ptr<Runtime> runtime) : api(std::move(runtime)) {
  const Ref pool = api.autorelease_pool();
  handle = api.own(api.runtime->create_device());
  if (!handle) return;
  // A GPU supports its own family and every earlier one.
  for (Integer each = kGPUFamilyApple7; each <= kGPUFamilyApple10 && api.supports_family(handle, each); ++each) {
    family = static_cast<int>(7 + each - kGPUFamilyApple7);
  }
  name = api.text(api.name(handle));
  system_version = api.text(api.system_version(api.process_info(api.runtime->find_class("NSProcessInfo"))));
  max_buffer_bytes = static_cast<int64_t>(api.max_buffer_length(handle));
  max_threadgroup_bytes = static_cast<int64_t>(api.max_threadgroup_memory(handle));
  working_set_bytes = static_cast<int64_t>(api.max_working_set(handle));
}

int64_t Device::free_bytes() const {
  return std::max<int64_t>(working_set_bytes - static_cast<int64_t>(api.allocated_size(handle)), 0);
}

}  // namespace temper::metal
