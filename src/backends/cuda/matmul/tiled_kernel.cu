// A block owns kRows x 128 results, and its 2 x 4 warps each own (kRows / 2) x 32. Slabs of 64 along k pass through a
// ring in shared memory, padded with zeros, so that any k costs what the next multiple of 16 does.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/matmul/tile.cuh"
#include "backends/cuda/matmul/window.cuh"

namespace temper::cuda {
namespace {

constexpr int kRowBytes = 2 * kTiledDepth;
constexpr int kChunks = kRowBytes / 16;  // In a row of a slab. A thread moves one chunk of every kPassRows-th row.
constexpr int kPassRows = kTiledThreads / kChunks;

// Swizzled, so that eight rows' chunks fall in different banks.
TEMPER_DEVICE_INLINE int chunk_offset(int row, int chunk) { return row * kRowBytes + ((chunk ^ (row % 8)) * 16); }

// Brings slabs of a, and below them of b, into shared memory. Rows past the end repeat the last.
template <int kRows, bool kAligned>
class SlabLoader {
 public:
  TEMPER_DEVICE_INLINE SlabLoader(const MatmulParams& p, const ResultTile& tile) : p_(p) {
    const int place = threadIdx.x / kChunks;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int64_t a_row = tile.row + pass * kPassRows + place;
      const int64_t b_row = tile.column + pass * kPassRows - kRows + interleaved(place);
      starts_[pass] = is_a(pass) ? tile.a_start + min(a_row, p.m - 1) * p.k : tile.b_start + min(b_row, p.n - 1) * p.k;
    }
  }

  // The first slabs can be on their way to L2 while the kernel before still runs.
  TEMPER_DEVICE_INLINE void prefetch() const {
    const int depth = 16 * (threadIdx.x % kChunks);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (depth < p_.k) prefetch_line(address(pass, depth));
    }
  }

  TEMPER_DEVICE_INLINE void load(std::byte* slab, int64_t slab_index) const {
    const int64_t depth = slab_index * kTiledDepth + 8 * (threadIdx.x % kChunks);
    const int count = static_cast<int>(min(p_.k - depth, int64_t{8}));
    std::byte* target = slab + chunk_offset(threadIdx.x / kChunks, threadIdx.x % kChunks);
    if constexpr (kAligned) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        copy_16(target + pass * kPassRows * kRowBytes, address(pass, count > 0 ? depth : 0), count > 0);
      }
    } else {
      Window windows[kPasses] = {};
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const MatmulOperand& operand = is_a(pass) ? p_.a : p_.b;
        const int64_t first = starts_[pass] + depth & ~7;
        if (count > 0) windows[pass].load(static_cast<const uint16_t*>(operand.data) + first, operand.elements - first);
      }
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        *reinterpret_cast<uint4*>(target + pass * kPassRows * kRowBytes) =
            windows[pass].extract(starts_[pass] & 7, count);
      }
    }
  }

 private:
  static constexpr int kPasses = (kRows + kTiledColumns) / kPassRows;
  static TEMPER_DEVICE_INLINE bool is_a(int pass) { return pass * kPassRows < kRows; }

  TEMPER_DEVICE_INLINE const uint16_t* address(int pass, int64_t depth) const {
    return static_cast<const uint16_t*>(is_a(pass) ? p_.a.data : p_.b.data) + starts_[pass] + depth;
  }

  const MatmulParams& p_;
  int64_t starts_[kPasses];
};

// Adds 16 along k to a warp's sums, [fragments of 16 rows][fragments of 8 columns][4].
template <class T, int kFragments>
TEMPER_DEVICE_INLINE void multiply_step(float (&sums)[kFragments][4][4], uint32_t slab, int a_row, int b_row,
                                        int step) {
  const int lane = lane_index();
  uint32_t b[2][4];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    load_matrices(b[i], slab + chunk_offset(b_row + 16 * i + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
  }
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
    FragmentA a;
    load_matrices(a.pairs, slab + chunk_offset(a_row + 16 * i + lane % 16, 2 * step + lane / 16));
#pragma unroll
    for (int j = 0; j < 4; ++j) mma_as<T>(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
  }
}

template <class T, int kRows, bool kAligned>
__global__ void __launch_bounds__(kTiledThreads, kRows < 128 || kAligned ? 2 : 1)
    matmul_tiled(const __grid_constant__ MatmulParams p) {
  constexpr int kSlabBytes = (kRows + kTiledColumns) * kRowBytes;
  constexpr int kFragments = kRows / 32;
  const ResultTile tile(p, kRows, kTiledColumns);
  const SlabLoader<kRows, kAligned> loader(p, tile);
  const int warp_row = warp_index() / 4 * (kRows / 2);
  const int warp_column = warp_index() % 4 * 32;
  const int slabs = static_cast<int>((p.k + kTiledDepth - 1) / kTiledDepth);
  const auto stage = [](int slab) { return dynamic_shared_memory() + slab % kTiledStages * kSlabBytes; };
  loader.prefetch();
  wait_for_inputs();
  let_next_kernel_start();  // No sooner, or the blocks of many short launches pile up on the idle multiprocessors.

  float sums[kFragments][4][4] = {};
#pragma unroll 1
  for (int slab = 1 - kTiledStages; slab < slabs; ++slab) {
    if (slab >= 0) {
      wait_for_copies<kTiledStages - 2>();
      __syncthreads();  // This slab has come, and every warp has left the one before.
    }
    if (const int next = slab + kTiledStages - 1; next < slabs) loader.load(stage(next), next);
    commit_copies();
    if (slab < 0) continue;
    const int64_t left = p.k - int64_t{slab} * kTiledDepth;
#pragma unroll
    for (int step = 0; step < kTiledDepth / 16; ++step) {
      if (16 * step < left) multiply_step<T>(sums, shared_address(stage(slab)), warp_row, kRows + warp_column, step);
    }
  }

  tile.with_store<8>(p, [&](auto store) {
#pragma unroll
    for (int eighth = 0; eighth < 2 * kFragments; ++eighth) {
      float neighbours[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) neighbours[i] = sums[eighth / 2][i / 2][eighth % 2 * 2 + i % 2];
      store(warp_row + 8 * eighth + quad_index(), warp_column + 8 * quad_lane(), neighbours);
    }
  });
}

template <class T, bool kAligned>
Kernel<MatmulParams> pick(int rows) {
  if (rows == 32) return matmul_tiled<T, 32, kAligned>;
  return rows == 64 ? matmul_tiled<T, 64, kAligned> : matmul_tiled<T, 128, kAligned>;
}

}  // namespace

Kernel<MatmulParams> matmul_tiled_kernel(DType dtype, int rows, bool aligned) {
  if (dtype == DType::F16) return aligned ? pick<half, true>(rows) : pick<half, false>(rows);
  return aligned ? pick<nv_bfloat16, true>(rows) : pick<nv_bfloat16, false>(rows);
}

}  // namespace temper::cuda
