// A step of one row moves a few kilobytes, so latency is all. One kernel moves every tensor at once, and overlaps its
// neighbours as a copy engine's work cannot.

#include "backends/cuda/device/thread.cuh"
#include "backends/cuda/segment/params.h"

namespace temper::cuda {
namespace {

__global__ void __launch_bounds__(kTransferThreads) transfer(const __grid_constant__ TransferParams p) {
  let_next_kernel_start();
  wait_for_inputs();
  const TransferParams::Run& run = p.runs[blockIdx.y];
  const int64_t first = int64_t{blockIdx.x} * kTransferWords * kTransferThreads + threadIdx.x;
  uint4 words[kTransferWords];
#pragma unroll
  for (int i = 0; i < kTransferWords; ++i) {
    const int64_t index = first + i * kTransferThreads;
    if (index < run.words) words[i] = __ldcv(static_cast<const uint4*>(run.source) + index);
  }
#pragma unroll
  for (int i = 0; i < kTransferWords; ++i) {
    const int64_t index = first + i * kTransferThreads;
    if (index < run.words) static_cast<uint4*>(run.target)[index] = words[i];
  }
}

}  // namespace

Kernel<TransferParams> transfer_kernel() { return transfer; }

}  // namespace temper::cuda
