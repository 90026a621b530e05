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
  const ResultTile tile(p, 1, blockDim.x / kWarpLanes);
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
  if (lane_index() == 0) tile.store(p, 0, warp, sum);
}

// Leaves L1 to a, which every block reads.
TEMPER_DEVICE_INLINE uint4 load_once(const void* address) {
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(address));
  return words;
}

// A block owns kColumns rows of b, which take the tensor cores' wide side, and its warps take turns along k. A sum does
// not care how k is ordered, so a lane's 16 bytes of a row serve as they come for its share of two steps.
template <class T, int kRows, int kColumns>
__global__ void __launch_bounds__(kSmallBatchMaxWarps* kWarpLanes, 2) matmul_small_batch(const MatmulParams p) {
  constexpr int kGroups = kRows / 8;
  constexpr int kFragments = kColumns / 16;
  constexpr int kSteps = kLoadsInFlight / kFragments;
  constexpr int kTurnDepth = 32 * kSteps;
  __shared__ float of_warp[kSmallBatchMaxWarps][kRows][kColumns + 4];
  let_next_kernel_start();
  const ResultTile tile(p, kRows, kColumns);
  const int warp = warp_index();
  const int warps = blockDim.x / kWarpLanes;

  // Rows past the end repeat the last, and are not stored.
  const auto row_of = [&](const MatmulOperand& operand, int64_t start, int64_t first, int64_t rows) {
    return static_cast<const T*>(operand.data) + start + min(first + quad_index(), rows - 1) * p.k + 8 * quad_lane();
  };
  const T* b_rows[2 * kFragments];
  const T* a_rows[kGroups];
#pragma unroll
  for (int i = 0; i < 2 * kFragments; ++i) b_rows[i] = row_of(p.b, tile.b_start, tile.column + 8 * i, p.n);
#pragma unroll
  for (int i = 0; i < kGroups; ++i) a_rows[i] = row_of(p.a, tile.a_start, tile.row + 8 * i, p.m);
  wait_for_inputs();

  float sums[kFragments][kGroups][4] = {};
  const auto take_turn = [&](int64_t depth, auto exists) {
    uint4 b[kSteps][2 * kFragments] = {};
#pragma unroll
    for (int i = 0; i < 2 * kFragments * kSteps; ++i) {
      if (exists(i % kSteps)) b[i % kSteps][i / kSteps] = load_once(b_rows[i / kSteps] + depth + 32 * (i % kSteps));
    }
#pragma unroll
    for (int i = 0; i < kSteps * kGroups; ++i) {
      const int step = i / kGroups;
      const uint4 a = exists(step) ? *reinterpret_cast<const uint4*>(a_rows[i % kGroups] + depth + 32 * step) : uint4{};
#pragma unroll
      for (int j = 0; j < kFragments; ++j) {
        const uint4 upper = b[step][2 * j];
        const uint4 lower = b[step][2 * j + 1];
        mma_as<T>(sums[j][i % kGroups], {upper.x, lower.x, upper.y, lower.y}, a.x, a.y);
        mma_as<T>(sums[j][i % kGroups], {upper.z, lower.z, upper.w, lower.w}, a.z, a.w);
      }
    }
  };
  int64_t depth = warp * kTurnDepth;
#pragma unroll 1
  for (; depth + kTurnDepth <= p.k; depth += warps * kTurnDepth) take_turn(depth, [](int) { return true; });
  if (depth < p.k) take_turn(depth, [&](int step) { return depth + 32 * step + 8 * quad_lane() < p.k; });

#pragma unroll
  for (int i = 0; i < 4 * kGroups * kFragments; ++i) {
    const int fragment = i / 4 / kGroups;
    const int group = i / 4 % kGroups;
    of_warp[warp][8 * group + 2 * quad_lane() + i % 2][16 * fragment + i % 4 / 2 * 8 + quad_index()] =
        sums[fragment][group][i % 4];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kRows * kColumns; i += blockDim.x) {
    float sum = 0;
    for (int other = 0; other < warps; ++other) sum += of_warp[other][i / kColumns][i % kColumns];
    tile.store(p, i / kColumns, i % kColumns, sum);
  }
}

template <class T, int kColumns>
Kernel<MatmulParams> pick_small_batch(int rows) {
  if (rows == 8) return matmul_small_batch<T, 8, kColumns>;
  return rows == 16 ? matmul_small_batch<T, 16, kColumns> : matmul_small_batch<T, 32, kColumns>;
}

}  // namespace

Kernel<MatmulParams> matmul_vector_kernel(DType b_dtype, bool vectorized) {
  return visit_float(b_dtype, [&](auto type) -> Kernel<MatmulParams> {
    using B = decltype(type);
    return vectorized ? matmul_vector<B, kVectorElements<B>> : matmul_vector<B, 1>;
  });
}

Kernel<MatmulParams> matmul_small_batch_kernel(DType dtype, int rows, int columns) {
  if (dtype == DType::F16) return columns == 16 ? pick_small_batch<half, 16>(rows) : pick_small_batch<half, 32>(rows);
  return columns == 16 ? pick_small_batch<nv_bfloat16, 16>(rows) : pick_small_batch<nv_bfloat16, 32>(rows);
}

}  // namespace temper::cuda
