// Kernels for operands that tensor cores cannot take as they are.

#include "backends/cuda/matmul/tile.cuh"

namespace temper::cuda {
namespace {

constexpr int kDepth = 16;
constexpr int kSide = 4;  // A thread owns kSide x kSide results.

// A thread's share of a slab: one place along k, in kSide neighbouring rows.
TEMPER_DEVICE_INLINE float4 load_share(const MatmulOperand& operand, int64_t start, int64_t first_row, int64_t rows,
                                       int64_t k, int64_t first_depth) {
  const int64_t depth = first_depth + threadIdx.x % kDepth;
  float values[kSide] = {};
  if (depth >= k) return {};
  visit_float(operand.dtype, [&](auto type) {
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      const int64_t row = min(first_row + threadIdx.x / kDepth * kSide + i, rows - 1);
      load_floats<decltype(type), 1>(values + i, operand.data, start + row * k + depth);
    }
  });
  return {values[0], values[1], values[2], values[3]};
}

// Full f32 products of any two types. A block owns 64 x 64 results, and fetches the next slab while it multiplies.
__global__ void __launch_bounds__(kFloatThreads) matmul_float(const __grid_constant__ MatmulParams p) {
  __shared__ float4 slabs[2][kDepth][kFloatTile / kSide + 1];
  let_next_kernel_start();
  const ResultTile tile(p, kFloatTile, kFloatTile);
  const int down = threadIdx.x / kDepth;
  const int across = threadIdx.x % kDepth;
  wait_for_inputs();

  float sums[kSide][kSide] = {};
  float4 next_a = load_share(p.a, tile.a_start, tile.row, p.m, p.k, 0);
  float4 next_b = load_share(p.b, tile.b_start, tile.column, p.n, p.k, 0);
  for (int64_t depth = 0; depth < p.k; depth += kDepth) {
    slabs[0][across][down] = next_a;
    slabs[1][across][down] = next_b;
    __syncthreads();
    next_a = load_share(p.a, tile.a_start, tile.row, p.m, p.k, depth + kDepth);
    next_b = load_share(p.b, tile.b_start, tile.column, p.n, p.k, depth + kDepth);
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      const auto a = load_run<float, kSide>(&slabs[0][step][down], 0);
      const auto b = load_run<float, kSide>(&slabs[1][step][across], 0);
#pragma unroll
      for (int i = 0; i < kSide * kSide; ++i)
        sums[i / kSide][i % kSide] = fmaf(a[i / kSide], b[i % kSide], sums[i / kSide][i % kSide]);
    }
    __syncthreads();
  }
  tile.with_store<kSide>(p, [&](auto store) {
#pragma unroll
    for (int i = 0; i < kSide; ++i) store(down * kSide + i, across * kSide, sums[i]);
  });
}

__global__ void convert(const __grid_constant__ ConvertParams params) {
  const Conversion& p = params.operands[blockIdx.y];
  let_next_kernel_start();
  const int64_t index = 8 * (int64_t{blockIdx.x} * blockDim.x + threadIdx.x);
  const int64_t row = index / p.target_width;
  const int64_t column = index % p.target_width;
  wait_for_inputs();
  if (row >= p.rows) return;

  float values[8] = {};
  visit_float(p.source_dtype, [&](auto type) {
    if (p.width == p.target_width) return load_floats<decltype(type), 8>(values, p.source, index);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (column + i < p.width) load_floats<decltype(type), 1>(values + i, p.source, row * p.width + column + i);
    }
  });
  store_floats<8>(p.target_dtype, p.target, index, values);
}

}  // namespace

Kernel<MatmulParams> matmul_float_kernel() { return matmul_float; }
Kernel<ConvertParams> convert_kernel() { return convert; }

}  // namespace temper::cuda
