// For a short k, where rows that do not start on 16 bytes would cost more to realign than to multiply. A tile's rows
// are one run of memory, which goes to shared memory as it lies, in bands of eight rows. Rows that are eight apart
// are aligned alike, so a fragment takes one row from each of eight bands, and its lanes read the words they need.
//
// A block owns kRows rows by 64 to 256 columns, and each of its warps 32 rows by 64 columns.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/matmul/tile.cuh"

namespace temper::cuda {
namespace {

// The part of an operand that a tile needs. Rows past its end are left as they are, and their sums are not stored.
struct Bands {
  const std::byte* source;  // On 16 bytes,
  int skew;                 // which is this many bytes before the first row.
  int bytes;                // From `source` to the end of the last row.

  TEMPER_DEVICE_INLINE Bands(const MatmulOperand& operand, int64_t start, int64_t rows, int k)
      : source(static_cast<const std::byte*>(operand.data) + 2 * (start & ~7)),
        skew(2 * static_cast<int>(start & 7)),
        bytes(skew + 2 * static_cast<int>(rows) * k) {}

  TEMPER_DEVICE_INLINE void prefetch() const {
    for (int at = 128 * threadIdx.x; at < bytes; at += 128 * blockDim.x) prefetch_line(source + at);
  }

  // A band is k vectors long, and with a skew reaches into one more. Each arrives at the barrier, even if it is empty.
  TEMPER_DEVICE_INLINE void copy(std::byte* target, int band, int k, Barrier& barrier) const {
    const std::byte* first = source + 16 * k * band;
    const int length = max(0, min(bytes - 16 * k * band, 16 * (k + (skew > 0))));
    const int whole = length & ~15;
    if (whole > 0) {
      warp_copy<Reuse::Likely>(target, first, whole, barrier);
    } else if (lane_index() < kWarpCopyArrivals) {
      barrier.arrive();
    }
    if (const int at = whole + lane_index(); at < length) target[at] = first[at];
  }
};

// Elements depth + 2t and the next of a row, given the word that holds its element 2t.
TEMPER_DEVICE_INLINE uint32_t pair_at(const uint32_t* words, int depth, bool starts_mid_word) {
  return starts_mid_word ? __funnelshift_r(words[depth / 2], words[depth / 2 + 1], 16) : words[depth / 2];
}

// With an odd k, the odd rows start in the middle of a word.
template <class T, int kRows, bool kOdd>
__global__ void __launch_bounds__(kRows == 64 ? 128 : 512) matmul_shallow(const __grid_constant__ MatmulParams p) {
  constexpr int kFragments = kShallowWarpRows / 16;
  constexpr int kWarpsDown = kRows / kShallowWarpRows;
  constexpr int kABands = kRows / 8;
  __shared__ Barrier arrived;
  const int k = static_cast<int>(p.k);
  const int warp = warp_index();
  const int warps = blockDim.x / kWarpLanes;
  const int columns = warps / kWarpsDown * kShallowWarpColumns;
  const int bands = kABands + columns / 8;
  const ResultTile tile(p, kRows, columns);
  const Bands a(p.a, tile.a_start + tile.row * k, min(p.m - tile.row, int64_t{kRows}), k);
  const Bands b(p.b, tile.b_start + tile.column * k, min(p.n - tile.column, int64_t{columns}), k);
  const auto band_at = [&](int band) { return dynamic_shared_memory() + band * shallow_band_bytes(k); };
  a.prefetch();
  b.prefetch();
  if (threadIdx.x == 0) arrived.init(bands * kWarpCopyArrivals);
  fence_shared_for_async();
  __syncthreads();
  wait_for_inputs();

  for (int band = warp; band < kABands; band += warps) a.copy(band_at(band), band, k, arrived);
  for (int band = kABands + warp; band < bands; band += warps) b.copy(band_at(band), band - kABands, k, arrived);
  let_next_kernel_start();  // No sooner, or the blocks of many launches pile up on the idle multiprocessors.

  // Fragment i of a has rows first_row + 2i and the next of each band, and fragment j of b row j. The bands of b are in
  // the order that leaves a lane with all eight sums of band t, and of band t + 4.
  const int first_row = warp % 2 * 2 * kFragments;
  const int a_band = warp % kWarpsDown / 2 * 8 + quad_index();
  const int first_column = warp / kWarpsDown * kShallowWarpColumns;
  const int b_band = kABands + first_column / 8 + quad_index() / 2 + quad_index() % 2 * 4;
  const auto words_of = [&](int band, int skew, int row) {
    return reinterpret_cast<const uint32_t*>(band_at(band) + ((skew + 2 * k * row) & ~3)) + quad_lane();
  };
  float sums[kFragments][8][4] = {};
  const auto step = [&](int depth, uint32_t low_mask, uint32_t high_mask) {
    FragmentA left[kFragments];
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      const uint32_t* words = words_of(a_band, a.skew, first_row + i);
      left[i / 2].pairs[i % 2] = pair_at(words, depth, kOdd && i % 2 == 1) & low_mask;
      left[i / 2].pairs[i % 2 + 2] = pair_at(words, depth + 8, kOdd && i % 2 == 1) & high_mask;
    }
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const uint32_t* words = words_of(b_band, b.skew, j);
      const uint32_t low = pair_at(words, depth, kOdd && j % 2 == 1) & low_mask;
      const uint32_t high = pair_at(words, depth + 8, kOdd && j % 2 == 1) & high_mask;
#pragma unroll
      for (int i = 0; i < kFragments; ++i) mma_as<T>(sums[i][j], left[i], low, high);
    }
  };
  __syncthreads();
  arrived.wait(0);

  const int whole = k & ~15;
#pragma unroll 2
  for (int depth = 0; depth < whole; depth += 16) step(depth, ~0U, ~0U);
  // What follows a row is the next one.
  const auto mask = [&](int depth) { return __funnelshift_lc(~0U, 0, 16 * max(k - depth - 2 * quad_lane(), 0)); };
  if (whole < k) step(whole, mask(whole), mask(whole + 8));

  tile.with_store<8>(p, [&](auto store) {
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) {
      float neighbours[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) neighbours[j] = sums[i / 4][j][i % 4];
      store(8 * a_band + first_row + i / 2, first_column + 8 * quad_lane() + i % 2 * 32, neighbours);
    }
  });
}

template <class T, bool kOdd>
Kernel<MatmulParams> pick(int rows) {
  return rows == 64 ? matmul_shallow<T, 64, kOdd> : matmul_shallow<T, 128, kOdd>;
}

}  // namespace

Kernel<MatmulParams> matmul_shallow_kernel(DType dtype, int rows, bool odd) {
  if (dtype == DType::F16) return odd ? pick<half, true>(rows) : pick<half, false>(rows);
  return odd ? pick<nv_bfloat16, true>(rows) : pick<nv_bfloat16, false>(rows);
}

}  // namespace temper::cuda
