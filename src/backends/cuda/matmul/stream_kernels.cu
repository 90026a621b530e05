// Kernels for few rows, where reading b is all the cost. They take it from memory straight into registers.

#include "backends/cuda/device/reduce.cuh"
#include "backends/cuda/matmul/tile.cuh"

namespace temper::cuda {
namespace {

constexpr int kLoadsInFlight = 4;

// A warp owns one result, and its lanes take turns along k.
template <class B, int kRun>
__global__ void __launch_bounds__(256) matmul_vector(const MatmulParams p) {
  let_next_kernel_start();
  const Tile tile(p, 1, blockDim.x / kWarpLanes);
  const int warp = warp_index();
  const int64_t a_start = tile.a_start + tile.row * p.k;
  const int64_t b_start = tile.b_start + min(tile.column + warp, p.n - 1) * p.k;
  wait_for_inputs();

  float sum = 0;
  visit_float(p.a.dtype, [&](auto type) {
#pragma unroll kLoadsInFlight
    for (int64_t at = lane_index() * kRun; at < p.k; at += kWarpLanes * kRun) {
      const auto a = load_run<decltype(type), kRun>(p.a.data, a_start + at);
      const auto b = load_run<B, kRun>(p.b.data, b_start + at);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sum = fmaf(a[i], b[i], sum);
    }
  });
  sum = warp_reduce(sum, Sum{});
  if (lane_index() == 0) tile.store<1>(p, 0, warp, &sum);
}

// A block owns 16 rows of b, which take the tensor cores' wide side, and its warps take turns along k. A sum does not
// care how k is ordered, so a lane's 16 bytes of a row serve as they come for its share of two steps.
template <class T, int kRows>
__global__ void __launch_bounds__(kSmallBatchMaxWarps* kWarpLanes) matmul_small_batch(const MatmulParams p) {
  constexpr int kGroups = kRows / 8;
  constexpr int kTurnDepth = 32 * kLoadsInFlight;
  __shared__ float of_warp[kSmallBatchMaxWarps][kRows][kSmallBatchColumns + 4];
  let_next_kernel_start();
  const Tile tile(p, kRows, kSmallBatchColumns);
  const int warp = warp_index();
  const int warps = blockDim.x / kWarpLanes;

  // Rows past the end repeat the last, and are not stored.
  const T* b_rows[2];
  const T* a_rows[kGroups];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    b_rows[i] = static_cast<const T*>(p.b.data) + tile.b_start + min(tile.column + 8 * i + quad_index(), p.n - 1) * p.k;
  }
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    a_rows[i] = static_cast<const T*>(p.a.data) + tile.a_start + min(tile.row + 8 * i + quad_index(), p.m - 1) * p.k;
  }
  wait_for_inputs();

  float sums[kGroups][4] = {};
  for (int64_t turn = warp * kTurnDepth; turn < p.k; turn += warps * kTurnDepth) {
    const auto load = [&](const T* row, int i) {
      const int64_t at = turn + 32 * i + 8 * quad_lane();
      return at < p.k ? *reinterpret_cast<const uint4*>(row + at) : uint4{};
    };
    uint4 b[kLoadsInFlight][2];
#pragma unroll
    for (int i = 0; i < 2 * kLoadsInFlight; ++i) b[i / 2][i % 2] = load(b_rows[i % 2], i / 2);
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const auto [upper, lower] = b[i];
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const uint4 a = load(a_rows[group], i);
        mma_as<T>(sums[group], {upper.x, lower.x, upper.y, lower.y}, a.x, a.y);
        mma_as<T>(sums[group], {upper.z, lower.z, upper.w, lower.w}, a.z, a.w);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) {
    of_warp[warp][i / 4 * 8 + 2 * quad_lane() + i % 2][quad_index() + i % 4 / 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kRows * kSmallBatchColumns; i += blockDim.x) {
    float sum = 0;
    for (int other = 0; other < warps; ++other) sum += of_warp[other][i / kSmallBatchColumns][i % kSmallBatchColumns];
    tile.store<1>(p, i / kSmallBatchColumns, i % kSmallBatchColumns, &sum);
  }
}

template <class T>
Kernel<MatmulParams> pick_small_batch(int rows) {
  if (rows == 8) return matmul_small_batch<T, 8>;
  return rows == 16 ? matmul_small_batch<T, 16> : matmul_small_batch<T, 32>;
}

}  // namespace

Kernel<MatmulParams> matmul_vector_kernel(DType b_dtype, bool vectorized) {
  return visit_float(b_dtype, [&](auto type) -> Kernel<MatmulParams> {
    using B = decltype(type);
    return vectorized ? matmul_vector<B, kVectorElements<B>> : matmul_vector<B, 1>;
  });
}

Kernel<MatmulParams> matmul_small_batch_kernel(DType dtype, int rows) {
  return dtype == DType::F16 ? pick_small_batch<half>(rows) : pick_small_batch<nv_bfloat16>(rows);
}

}  // namespace temper::cuda
