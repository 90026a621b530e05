#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/rows/norm.cuh"

namespace temper::cuda {
namespace {

// A block owns a row.
template <bool kVectorized>
__global__ void __launch_bounds__(1024) normalize(const NormParams p) {
  let_next_kernel_start();
  constexpr RowLoads kLoads = kVectorized ? RowLoads::Vectors : RowLoads::Elements;
  normalize_row<kLoads>(p.input, blockIdx.x, blockDim.x, wait_for_inputs, [&](int column, float4 values) {
    if constexpr (kVectorized) {
      store(p.out, blockIdx.x, column, values);
    } else {
      const float each[] = {values.x, values.y, values.z, values.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (column + i < p.input.width) store(p.out, blockIdx.x, column + i, each[i]);
      }
    }
  });
}

}  // namespace

Kernel<NormParams> norm_kernel(bool vectorized) { return vectorized ? normalize<true> : normalize<false>; }

}  // namespace temper::cuda
