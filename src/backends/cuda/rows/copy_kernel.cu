#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/rows/copy_params.h"

namespace temper::cuda {
namespace {

__global__ void __launch_bounds__(kCopyThreads) copy_rows(const CopyRowsParams p) {
  constexpr int kInFlight = 8;
  let_next_kernel_start();
  wait_for_inputs();
  const int64_t row = p.indices == nullptr ? blockIdx.x : p.indices[blockIdx.x];
  const int target_row = p.target_rows == nullptr ? blockIdx.x : p.target_rows[blockIdx.x];
  if (target_row < 0) return;
  for (int first = threadIdx.x; first < p.target.row_stride; first += kInFlight * kCopyThreads) {
    float values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int column = first + i * kCopyThreads;
      values[i] = column < p.columns ? load(p.source, row, column) : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int column = first + i * kCopyThreads;
      if (column < p.target.row_stride) store(p.target, target_row, column, values[i]);
    }
  }
}

}  // namespace

Kernel<CopyRowsParams> copy_rows_kernel() { return copy_rows; }

}  // namespace temper::cuda
