#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <numeric>

#include "backends/cuda/experts/experts.h"
#include "backends/cuda/families.h"
#include "backends/cuda/latent/expanded.h"
#include "backends/cuda/runtime/limits.h"
#include "backends/cuda/segment/segment.h"
#include "core/log.h"
#include "core/math.h"
#include "dispatch/devices.h"

namespace temper::cuda {
namespace {

constexpr std::string_view kIdPrefix = "cuda:";

// The GPU behind each device. One that TEMPER_CUDA_DEVICES names several times is as many devices, which lets a
// machine with one card try out a split.
std::vector<int> ordinals_of_devices(int gpus) {
  std::vector<int> ordinals;
  const char* variable = std::getenv("TEMPER_CUDA_DEVICES");
  if (variable == nullptr || *variable == '\0') {
    ordinals.resize(gpus);
    std::iota(ordinals.begin(), ordinals.end(), 0);
    return ordinals;
  }
  const std::string_view text = variable;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    int ordinal = -1;
    const char* stop = std::from_chars(text.data() + start, text.data() + end, ordinal).ptr;
    require(stop == text.data() + end && ordinal >= 0 && ordinal < gpus,
            "TEMPER_CUDA_DEVICES is '{}'; it must list numbers from 0 to {}, parted by commas", text, gpus - 1);
    ordinals.push_back(ordinal);
    start = end + 1;
  }
  return ordinals;
}

class CudaBackend final : public Backend, public DiscreteDevice {
 public:
  CudaBackend(const DeviceInfo& device, const DeviceOptions& options, int ordinal, int64_t sharers)
      : device_(device),
        sharers_(sharers),
        resources_(std::make_shared<const Gpu>(ordinal, options.pose_as)),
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
  int64_t free_memory_bytes() const override { return resources_.gpu->free_bytes() / sharers_; }
  Limits measure_limits() override { return cuda::measure_limits(resources_.gpu); }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return DeviceBuffer::allocate(resources_.gpu, bytes); }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return DeviceBuffer::reserve(resources_.gpu, bytes); }

  int64_t padded_rows(int64_t rows, RowKind /*kind*/) const override {
    // Powers of two, then steps of about an eighth: whole tiles of tokens, and few graphs.
    const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
    return rows <= 128 ? power : round_up(rows, std::max<int64_t>(128, power / 16));
  }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    return compile_segment({.plan = plan}, selector);
  }

  int64_t weight_bytes(const Op& op, std::span<const Weight> weights) const override {
    return cuda::weight_bytes(op, weights);
  }
  int64_t workspace_bytes(const Op& op) const override { return cuda::workspace_bytes(op); }
  bool can_borrow_weights(const Op& op) const override { return cuda::can_borrow_weights(op); }
  double bus_bytes_per_second() override {
    if (bus_bytes_per_second_ == 0) bus_bytes_per_second_ = measure_bus(resources_.gpu);
    return bus_bytes_per_second_;
  }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    return cuda::allocate_pinned(*resources_.gpu, bytes);
  }

  std::unique_ptr<Program> compile_segment(const Segment& segment, Selector& selector) override {
    Plan plan = segment.plan;
    const Expansions expansions(*resources_.gpu, plan, expanded_);
    Builder builder(resources_, plan, &segment);
    record_transfers(builder, segment.received, Direction::Receive);
    for (const Op& op : plan.ops()) {
      if (builder.storage().is_folded(op)) continue;
      if (expansions.record(builder, op, kernels_, selector)) continue;
      builder.begin_operator();
      kernels_.record(builder, op, selector);
    }
    record_transfers(builder, segment.sent, Direction::Send);
    return std::move(builder).finish();
  }

 private:
  DeviceInfo device_;
  int64_t sharers_;  // The devices that are this GPU.
  Resources resources_;
  SharedArena expanded_;
  Kernels kernels_;
  double bus_bytes_per_second_ = 0;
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
  const std::vector<int> ordinals = ordinals_of_devices(count);
  for (size_t index = 0; index < ordinals.size(); ++index) {
    const int ordinal = ordinals[index];
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), "describe the device");
    if (properties.major < 8) {
      log_warning("{} is not used: Temper needs compute capability 8.0 or later", properties.name);
      continue;
    }
    devices.push_back(
        {.id = fmt::format("{}{}", kIdPrefix, index),
         .description = properties.name,
         .family = fmt::format("sm_{}{}", properties.major, properties.minor),
         .driver = fmt::format("CUDA {}.{}", driver / 1000, driver % 1000 / 10),
         .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem) / std::ranges::count(ordinals, ordinal),
         .preference = 100 + properties.multiProcessorCount});
  }
  return devices;
}

std::unique_ptr<Backend> open(const DeviceInfo& device, const DeviceOptions& options) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "count the devices");
  const std::vector<int> ordinals = ordinals_of_devices(count);
  const int ordinal = ordinals.at(std::stoi(device.id.substr(kIdPrefix.size())));
  return std::make_unique<CudaBackend>(device, options, ordinal, std::ranges::count(ordinals, ordinal));
}

const DriverRegistration kRegistration("cuda", {.list = list, .open = open});

}  // namespace
}  // namespace temper::cuda
