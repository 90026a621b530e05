#include "backends/metal/backend.h"

#include "backends/metal/families/families.h"
#include "backends/metal/limits.h"
#include "core/math.h"

namespace temper::metal {
namespace {

class MetalBackend final : public Backend {
 public:
  MetalBackend(std::unique_ptr<Runtime> runtime, DeviceInfo info)
      : gpu_(std::make_shared<Gpu>(std::move(runtime), library_code())),
        info_(std::move(info)),
        weights_(gpu_),
        scratch_(gpu_),
        registry_(info_.id) {
    add_families(registry_, gpu_->pipelines);
  }

  const DeviceInfo& device() const override { return info_; }
  int64_t free_memory_bytes() const override { return gpu_->device.free_bytes(); }
  Limits measure_limits() override { return metal::measure_limits(gpu_); }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override {
    return std::make_shared<MetalBuffer>(gpu_, bytes, MetalBuffer::Backing::Now);
  }

  std::shared_ptr<Buffer> reserve(int64_t bytes) override {
    return std::make_shared<MetalBuffer>(gpu_, bytes, MetalBuffer::Backing::OnCommit);
  }

  // Plans are cheap, since they share pipelines. Padding only fills the tile that a row would open anyway.
  int64_t padded_rows(int64_t rows, RowKind kind) const override {
    return rows <= 8 ? rows : round_up(rows, kind == RowKind::Decode ? 4 : 16);
  }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    Builder builder(gpu_, weights_, scratch_, plan);
    for (const Op& op : plan.ops()) {
      builder.begin_op();
      registry_.record(builder, op, selector);
    }
    return builder.finish();
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  DeviceInfo info_;
  WeightViews weights_;
  Memory scratch_;
  Registry<Builder> registry_;
};

}  // namespace

DeviceInfo device_info(const Device& device) {
  return {.description = device.name,
          .family = fmt::format("apple{}", device.family),
          .driver = device.system_version,
          .memory_bytes = device.working_set_bytes};
}

int parse_family(const std::string& name) {
  for (int family = 7; family <= 10; ++family) {
    if (name == fmt::format("apple{}", family)) return family;
  }
  fail("Metal cannot pose as '{}'; its families are apple7, apple8, apple9 and apple10", name);
}

std::unique_ptr<Backend> make_backend(std::unique_ptr<Runtime> runtime, DeviceInfo info) {
  return std::make_unique<MetalBackend>(std::move(runtime), std::move(info));
}

}  // namespace temper::metal
