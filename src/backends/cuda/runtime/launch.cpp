#include "backends/cuda/runtime/launch.h"

#include <array>

namespace temper::cuda {
namespace {

constexpr int kPortableClusterBlocks = 8;

cudaFuncAttributes attributes_of(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  return attributes;
}

// Kernels can share a multiprocessor only if they divide it alike between shared memory and L1.
void configure_shared_memory(const Gpu& gpu, const void* kernel) {
  const cudaFuncAttributes attributes = attributes_of(kernel);
  const int dynamic_bytes = gpu.shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes >= dynamic_bytes) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes), "configure a kernel");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "configure a kernel");
}

Owned<cudaEvent_t, cudaEventDestroy> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  return Owned<cudaEvent_t, cudaEventDestroy>(event);
}

}  // namespace

int static_shared_bytes(const void* kernel) { return static_cast<int>(attributes_of(kernel).sharedSizeBytes); }

void launch_untyped(const Gpu& gpu, const void* kernel, const Grid& grid, const void* params, Start start) {
  if (!grid.keeps_l1 && !gpu.configured_kernels.contains(kernel)) {
    configure_shared_memory(gpu, kernel);
    gpu.configured_kernels.insert(kernel);
  }
  if (grid.cluster_blocks > kPortableClusterBlocks) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), "configure a kernel");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (gpu.hopper && start == Start::Early) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = gpu.stream(),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* arguments[] = {const_cast<void*>(params)};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

double time_on_device(const Gpu& gpu, const std::function<void()>& enqueue) {
  gpu.make_current();
  const auto start = make_event();
  const auto end = make_event();
  check(cudaEventRecord(start.get(), gpu.stream()), "record an event");
  enqueue();
  check(cudaEventRecord(end.get(), gpu.stream()), "record an event");
  gpu.synchronize();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time the device");
  return milliseconds / 1e3;
}

}  // namespace temper::cuda
