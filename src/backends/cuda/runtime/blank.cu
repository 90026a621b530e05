#include "backends/cuda/device/thread.cuh"
#include "backends/cuda/runtime/blank.h"
#include "backends/cuda/runtime/launch.h"

namespace temper::cuda {
namespace {

constexpr int kThreads = 256;

struct BlankParams {
  uint4* vectors;
  int64_t count;
};

__global__ void __launch_bounds__(kThreads) blank(const BlankParams p) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < p.count; i += gridDim.x * kThreads)
    p.vectors[i] = {kBlank, kBlank, kBlank, kBlank};
  __threadfence();
  __syncthreads();
  let_next_kernel_start();
}

}  // namespace

void fill_blank(const Gpu& gpu, std::byte* start, int64_t bytes) {
  launch(gpu, Kernel<BlankParams>{blank}, {blocks(gpu.multiprocessors), kThreads},
         BlankParams{reinterpret_cast<uint4*>(start), bytes / 16});
}

}  // namespace temper::cuda
