// For a short k on Hopper, whatever its alignment. All of a tile's operands pass through registers once, where each row
// is shifted to start on 16 bytes, and then wgmma multiplies them with no more work for the threads.
//
// A block owns 64 or 128 rows by two warpgroups' columns, and a warpgroup 64 rows by kColumns. Shared memory is planes
// of eight elements: [plane][the rows of a, then those of b].

#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/matmul/tile.cuh"
#include "backends/cuda/matmul/window.cuh"

namespace temper::cuda {
namespace {

#if TEMPER_HOPPER
// A thread's part of the rows of an operand that a tile needs: one plane of every kStep-th row. As kStep is a multiple
// of eight, they all lie alike in their vectors. Rows past the matrix's end hold anything, and reach no result.
template <int kRows, int kStep, bool kInterleaved>
class OwnRows {
 public:
  static_assert(kStep % 8 == 0 && kRows % kStep == 0);
  static constexpr int kCount = kRows / kStep;

  TEMPER_DEVICE_INLINE OwnRows(const MatmulOperand& operand, int64_t start, int k, int row, int plane, uint4* target)
      : source_(static_cast<const uint16_t*>(operand.data) + (start & ~7)),
        left_(static_cast<int>(min(operand.elements - (start & ~7), int64_t{1} << 30))),
        offset_((start & 7) + row * k + 8 * plane),
        k_(k),
        kept_(k - 8 * plane),
        target_(target + place_of(row)) {
    for (int at = 64 * threadIdx.x; at < min(kRows * k, left_); at += 64 * blockDim.x) prefetch_line(source_ + at);
  }

  TEMPER_DEVICE_INLINE void load(int i, Window& window) const { window.load_whole(source_, vector_of(i), left_); }

  TEMPER_DEVICE_INLINE void store(int i, Window& window) const {
    target_[place_of(i * kStep)] = window.extract(offset_ & 7, kept_);
  }

  // Does again those that reach into a last vector which the tensor does not fill.
  TEMPER_DEVICE_INLINE void mend_ragged_end() const {
    if (left_ % 8 == 0 || 8 * vector_of(kCount - 1) + 16 <= left_) [[likely]]
      return;
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) {
      const int left = left_ - 8 * vector_of(i);
      if (left <= 0 || left >= 16) continue;
      Window window;
      window.load(source_ + 8 * vector_of(i), left);
      store(i, window);
    }
  }

 private:
  // It only moves bits, so the places of a row's two parts add up.
  static TEMPER_DEVICE_INLINE int place_of(int row) { return kInterleaved ? (row & ~31) + interleaved(row & 31) : row; }
  TEMPER_DEVICE_INLINE int vector_of(int i) const { return (offset_ >> 3) + i * (kStep / 8) * k_; }

  const uint16_t* source_;  // On 16 bytes.
  int left_;                // The tensor's elements from there on.
  int offset_;              // Of the first row's plane.
  int k_;
  int kept_;
  uint4* target_;
};

// Fills the first `planes` planes, with kPlanes threads to a row.
template <int kRows, int kColumns, int kPlanes>
TEMPER_DEVICE_INLINE void realign(const MatmulParams& p, const ResultTile& tile, int planes) {
  constexpr int kStep = 4 * kRows / kPlanes;
  const int k = static_cast<int>(p.k);
  const int row = threadIdx.x / kPlanes;
  const int plane = threadIdx.x % kPlanes;
  auto* target = reinterpret_cast<uint4*>(dynamic_shared_memory() + plane * realigned_plane_bytes(kRows + kColumns));
  const OwnRows<kRows, kStep, false> a(p.a, tile.a_start + tile.row * k, k, row, plane, target);
  const OwnRows<kColumns, kStep, true> b(p.b, tile.b_start + tile.column * k, k, row, plane, target + kRows);
  wait_for_inputs();
  let_next_kernel_start();  // No sooner, or the blocks of many short launches pile up on the idle multiprocessors.
  if (plane >= planes) return;

  constexpr int kOfA = decltype(a)::kCount;
  constexpr int kCount = kOfA + decltype(b)::kCount;
  constexpr int kInFlight = kCount % 3 == 0 ? 12 : kCount % 5 == 0 ? 10 : 8;  // Even rounds that the registers hold.
#pragma unroll
  for (int first = 0; first < kCount; first += kInFlight) {
    Window windows[kInFlight];
#pragma unroll
    for (int i = first; i < min(first + kInFlight, kCount); ++i)
      i < kOfA ? a.load(i, windows[i - first]) : b.load(i - kOfA, windows[i - first]);
#pragma unroll
    for (int i = first; i < min(first + kInFlight, kCount); ++i)
      i < kOfA ? a.store(i, windows[i - first]) : b.store(i - kOfA, windows[i - first]);
  }
  a.mend_ragged_end();
  b.mend_ragged_end();
}
#endif

template <class T, int kRows, int kColumns>
__global__ void __maxnreg__(128) matmul_realigned([[maybe_unused]] const __grid_constant__ MatmulParams p) {
#if TEMPER_HOPPER
  constexpr int kPlaneBytes = realigned_plane_bytes(kRows + 2 * kColumns);
  const int planes = (static_cast<int>(p.k) + 15) / 16 * 2;
  const ResultTile tile(p, kRows, 2 * kColumns);
  if (planes <= 4) {
    realign<kRows, 2 * kColumns, 4>(p, tile, planes);
  } else if (planes <= 8) {
    realign<kRows, 2 * kColumns, 8>(p, tile, planes);
  } else if (planes <= 16) {
    realign<kRows, 2 * kColumns, 16>(p, tile, planes);
  } else {
    realign<kRows, 2 * kColumns, 32>(p, tile, planes);
  }
  fence_shared_for_async();
  __syncthreads();

  const int warp = warp_index();
  const int own_row = warp / 8 * 64;
  const int own_column = warp / 4 % 2 * kColumns;
  const auto from = [&](int place) {
    return SharedMatrix::of_core_matrices(dynamic_shared_memory() + 16 * place, kPlaneBytes, 128);
  };
  float sums[kColumns / 2] = {};
#pragma unroll 1
  for (int at = 0; at < planes * kPlaneBytes; at += 2 * kPlaneBytes) {
    keep_in_registers(sums);
    wgmma_begin();
    wgmma<kColumns, Contiguous::AlongK, T>(sums, from(own_row).advanced(at), from(kRows + own_column).advanced(at));
    wgmma_commit();
  }
  wgmma_wait<0>();
  keep_in_registers(sums);

  tile.with_store<8>(p, [&](auto store) {
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i) {
      float neighbours[8];
#pragma unroll
      for (int j = 0; j < 8; ++j)
        neighbours[j] = sums[i % (kColumns / 32) * 16 + j / 2 * 4 + i / (kColumns / 32) * 2 + j % 2];
      store(own_row + warp % 4 * 16 + i / (kColumns / 32) * 8 + quad_index(),
            own_column + i % (kColumns / 32) * 32 + 8 * quad_lane(), neighbours);
    }
  });
#endif
}

template <class T>
Kernel<MatmulParams> pick(int rows, int columns) {
  if (rows == 64) return columns == 128 ? matmul_realigned<T, 64, 64> : matmul_realigned<T, 64, 128>;
  return columns == 128 ? matmul_realigned<T, 128, 64> : matmul_realigned<T, 128, 128>;
}

}  // namespace

Kernel<MatmulParams> matmul_realigned_kernel(DType dtype, int rows, int columns) {
  return dtype == DType::F16 ? pick<half>(rows, columns) : pick<nv_bfloat16>(rows, columns);
}

}  // namespace temper::cuda
