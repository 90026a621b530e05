#include <algorithm>
#include <bit>

#include "backends/cuda/attention/rope_store.h"
#include "backends/cuda/experts/experts.h"
#include "backends/cuda/families.h"
#include "backends/cuda/latent/expanded.h"
#include "backends/cuda/runtime/limits.h"
#include "core/log.h"
#include "core/math.h"
#include "dispatch/devices.h"

namespace temper::cuda {
namespace {

constexpr std::string_view kIdPrefix = "cuda:";

class CudaBackend final : public Backend {
 public:
  CudaBackend(const DeviceInfo& device, const DeviceOptions& options)
      : device_(device),
        resources_(std::make_shared<const Gpu>(std::stoi(device.id.substr(kIdPrefix.size())), options.pose_as)),
        expanded_(resources_.gpu),
        kernels_(device.id) {
    if (!options.pose_as.empty()) device_.family = options.pose_as;
    for (const auto add :
         {add_gather, add_norm, add_linear, add_rope_store, add_attention, add_latent, add_route, add_experts,
          add_delta_net, add_gate, add_scatter, add_sample, add_softmax, add_reduce, add_matmul}) {
      add(kernels_, *resources_.gpu);
    }
  }

  const DeviceInfo& device() const override { return device_; }
  int64_t free_memory_bytes() const override { return resources_.gpu->free_bytes(); }
  Limits measure_limits() override { return cuda::measure_limits(resources_.gpu); }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return DeviceBuffer::allocate(resources_.gpu, bytes); }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return DeviceBuffer::reserve(resources_.gpu, bytes); }

  int64_t padded_rows(int64_t rows, RowKind /*kind*/) const override {
    // Powers of two, then steps of about an eighth: whole tiles of tokens, and few graphs.
    const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
    return rows <= 128 ? power : round_up(rows, std::max<int64_t>(128, power / 16));
  }

  std::unique_ptr<Program> compile(const Plan& recorded, Selector& selector) override {
    Plan plan = recorded;
    const Expansions expansions(*resources_.gpu, plan, expanded_);
    Builder builder(resources_, plan);
    for (const Op& op : plan.ops()) {
      if (builder.storage().is_folded(op) || is_routed_norm(plan, op) || is_folded_rope(plan, op)) continue;
      if (expansions.record(builder, op, kernels_, selector)) continue;
      builder.begin_operator();
      kernels_.record(builder, op, selector);
    }
    return std::move(builder).finish();
  }

 private:
  DeviceInfo device_;
  Resources resources_;
  SharedArena expanded_;
  Kernels kernels_;
};

std::vector<DeviceInfo> list() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    log_debug("no CUDA device: {}", cudaGetErrorString(status));
    return {};
  }
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "read the driver's version");
  std::vector<DeviceInfo> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), "describe the device");
    if (properties.major < 8) {
      log_warning("{} is not used: Temper needs compute capability 8.0 or later", properties.name);
      continue;
    }
    devices.push_back({.id = fmt::format("{}{}", kIdPrefix, ordinal),
                       .description = properties.name,
                       .family = fmt::format("sm_{}{}", properties.major, properties.minor),
                       .driver = fmt::format("CUDA {}.{}", driver / 1000, driver % 1000 / 10),
                       .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                       .preference = 100 + properties.multiProcessorCount});
  }
  return devices;
}

std::unique_ptr<Backend> open(const DeviceInfo& device, const DeviceOptions& options) {
  return std::make_unique<CudaBackend>(device, options);
}

const DriverRegistration kRegistration("cuda", {.list = list, .open = open});

}  // namespace
}  // namespace temper::cuda
