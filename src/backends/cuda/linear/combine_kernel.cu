#include "backends/cuda/linear/epilogue.cuh"

namespace temper::cuda {
namespace {

__global__ void __launch_bounds__(kCombineThreads) combine(const CombineParams p) {
  let_next_kernel_start();
  wait_for_inputs();
  const int64_t token = blockIdx.x;
  for (int column = blockIdx.y * kCombineThreads + threadIdx.x; column < p.columns;
       column += gridDim.y * kCombineThreads) {
    float value = p.sums[token * p.sums_stride + column];
    if (p.gate != nullptr) value *= silu(p.gate[token * p.sums_stride + column]);
    if (p.gains.data != nullptr) value *= gain(p.gains, token, column);
    if (p.residual != nullptr) value += p.residual[token * p.out.row_stride + column];
    store(p.out, token, column, value);
  }
}

}  // namespace

Kernel<CombineParams> combine_kernel() { return combine; }

}  // namespace temper::cuda
