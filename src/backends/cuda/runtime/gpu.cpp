#include "backends/cuda/runtime/gpu.h"

#include <algorithm>

#include "backends/cuda/runtime/probes.h"
#include "core/error.h"

namespace temper::cuda {

Gpu::Gpu(int device_ordinal, std::string_view pose_as) : ordinal(device_ordinal) {
  require(pose_as.empty() || pose_as == "sm_80" || pose_as == "sm_86",
          "a CUDA device can pose as sm_80 or sm_86, not as '{}'", pose_as);
  make_current();
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, ordinal), "describe the device");
    return value;
  };
  cudaFuncAttributes loaded{};
  check(cudaFuncGetAttributes(&loaded, reinterpret_cast<const void*>(read_probe())), "load code for this GPU");

  family = fmt::format("sm_{}{}", attribute(cudaDevAttrComputeCapabilityMajor),
                       attribute(cudaDevAttrComputeCapabilityMinor));
  multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  if (!pose_as.empty()) shared_bytes = std::min(shared_bytes, (pose_as == "sm_80" ? 163 : 99) * 1024);
  hopper = loaded.ptxVersion == 90 && pose_as.empty();

  const double megahertz = attribute(cudaDevAttrClockRate) / 1e3;
  bytes_per_us = attribute(cudaDevAttrMemoryClockRate) / 1e3 * 2 * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  tensor_flops_per_us = megahertz * multiprocessors * (hopper ? 3072 : 1024);

  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  stream_.reset(stream, cudaStreamDestroy);
}

Gpu::Gpu(const Gpu& other, cudaStream_t stream) : Gpu(other) { stream_ = {other.stream_, stream}; }

void Gpu::make_current() const { check(cudaSetDevice(ordinal), "open the device"); }

void Gpu::synchronize() const { check(cudaStreamSynchronize(stream()), "run a step"); }

int64_t Gpu::free_bytes() const {
  make_current();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure free memory");
  return static_cast<int64_t>(free);
}

}  // namespace temper::cuda
