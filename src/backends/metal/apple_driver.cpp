// Joins the back end to Apple's frameworks: the only file of it that a Mac alone compiles.

#ifdef __APPLE__

#include <dispatch/dispatch.h>
#include <objc/message.h>
#include <objc/runtime.h>

#include "backends/metal/backend.h"
#include "core/log.h"
#include "dispatch/devices.h"

// Metal's own header is Objective-C.
extern "C" temper::metal::Id MTLCreateSystemDefaultDevice();

namespace temper::metal {
namespace {

class AppleRuntime final : public Runtime {
 public:
  Sender sender(const char* selector, const std::type_info& /*signature*/) override {
    return {reinterpret_cast<Sel>(sel_registerName(selector)), reinterpret_cast<void (*)()>(&objc_msgSend)};
  }

  Id find_class(const char* name) override { return reinterpret_cast<Id>(objc_lookUpClass(name)); }
  Id create_device() override { return MTLCreateSystemDefaultDevice(); }

  Id create_data(const void* bytes, size_t size) override {
    return reinterpret_cast<Id>(dispatch_data_create(bytes, size, nullptr, DISPATCH_DATA_DESTRUCTOR_DEFAULT));
  }
};

std::vector<DeviceInfo> list() {
  const Device device(std::make_unique<AppleRuntime>());
  if (!device.usable()) {
    if (device.handle) log_debug("{} is older than Apple7, so Metal is not used", device.name);
    return {};
  }
  DeviceInfo info = device_info(device);
  info.id = "metal";
  info.preference = 100;
  return {info};
}

// Every family runs the same kernels, so posing as an earlier one changes only which tuned table applies.
std::unique_ptr<Backend> open_metal(const DeviceInfo& listed, const DeviceOptions& options) {
  DeviceInfo info = listed;
  if (!options.pose_as.empty()) {
    require(parse_family(options.pose_as) <= parse_family(info.family), "{} is {}, and cannot pose as {}",
            info.description, info.family, options.pose_as);
    info.family = options.pose_as;
  }
  return make_backend(std::make_unique<AppleRuntime>(), std::move(info));
}

const DriverRegistration kRegistration("metal", {.list = list, .open = open_metal});

}  // namespace
}  // namespace temper::metal

#endif
