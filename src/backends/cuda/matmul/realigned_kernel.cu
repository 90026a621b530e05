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
// The rows of an operand that a tile needs.
struct Rows {
  TEMPER_DEVICE_INLINE Rows(const MatmulOperand& operand, int64_t start, int64_t rows)
      : source(static_cast<const uint16_t*>(operand.data) + (start & ~7)),
        skew(start & 7),
        left(static_cast<int>(min(operand.elements - (start & ~7), int64_t{1} << 30))),
        count(static_cast<int>(rows)) {}

  TEMPER_DEVICE_INLINE void prefetch(int k) const {
    for (int at = 64 * threadIdx.x; at < count * k; at += 64 * blockDim.x) prefetch_line(source + at);
  }

  // Whether they reach into a last vector that the tensor does not fill.
  TEMPER_DEVICE_INLINE bool meets_ragged_end(int k) const { return skew + count * k > (left & ~7); }

  const uint16_t* source;  // On 16 bytes,
  int skew;                // which is this many elements before the first row.
  int left;                // The tensor's elements from `source` on.
  int count;
};
#endif

template <class T, int kColumns>
__global__ void __launch_bounds__(512, 1) matmul_realigned([[maybe_unused]] const __grid_constant__ MatmulParams p) {
#if TEMPER_HOPPER
  constexpr int kInFlight = kColumns == 64 ? 6 : 4;
  const int k = static_cast<int>(p.k);
  const int rows = blockDim.x / 4;
  const int places = rows + 2 * kColumns;
  const int plane_bytes = realigned_plane_bytes(places);
  const int planes = (k + 15) / 16 * 2;
  const ResultTile tile(p, rows, 2 * kColumns);
  const Rows a(p.a, tile.a_start + tile.row * k, min(p.m - tile.row, int64_t{rows}));
  const Rows b(p.b, tile.b_start + tile.column * k, min(p.n - tile.column, int64_t{2 * kColumns}));

  // A power of two of threads share a row. Rows past the end repeat the last.
  const int plane_bits = 32 - __clz(planes - 1);
  const int plane = threadIdx.x & ((1 << plane_bits) - 1);
  const int first = plane < planes ? threadIdx.x >> plane_bits : places;
  const int step = blockDim.x >> plane_bits;
  auto* own_plane = reinterpret_cast<uint4*>(dynamic_shared_memory() + plane * plane_bytes);
  const auto rows_of = [&](int place) { return place < rows ? a : b; };
  const auto offset_of = [&](int place) {
    const int row = place < rows ? place : (place - rows & ~31) + interleaved(place & 31);
    return rows_of(place).skew + min(row, rows_of(place).count - 1) * k + 8 * plane;
  };
  a.prefetch(k);
  b.prefetch(k);
  wait_for_inputs();
  let_next_kernel_start();  // No sooner, or the blocks of many short launches pile up on the idle multiprocessors.

#pragma unroll 1
  for (int place = first; place < places; place += kInFlight * step) {
    Window windows[kInFlight];
    int offsets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int own = min(place + i * step, places - 1);
      offsets[i] = offset_of(own);
      windows[i].load_whole(rows_of(own).source, offsets[i], rows_of(own).left);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (place + i * step < places) own_plane[place + i * step] = windows[i].extract(offsets[i] & 7, k - 8 * plane);
    }
  }
  if (a.meets_ragged_end(k) || b.meets_ragged_end(k)) [[unlikely]] {
#pragma unroll 1
    for (int place = first; place < places; place += step) {
      const int start = offset_of(place) & ~7;
      if (start + 16 <= rows_of(place).left) continue;
      Window window;
      window.load(rows_of(place).source + start, rows_of(place).left - start);
      own_plane[place] = window.extract(offset_of(place) & 7, k - 8 * plane);
    }
  }
  fence_shared_for_async();
  __syncthreads();

  const int warp = warp_index();
  const int own_row = warp / 8 * 64;
  const int own_column = warp / 4 % 2 * kColumns;
  const auto from = [&](int place) {
    return SharedMatrix::of_core_matrices(dynamic_shared_memory() + 16 * place, plane_bytes, 128);
  };
  float sums[kColumns / 2] = {};
#pragma unroll 1
  for (int at = 0; at < planes * plane_bytes; at += 2 * plane_bytes) {
    keep_in_registers(sums);
    wgmma_begin();
    wgmma<kColumns, Contiguous::AlongK, T>(sums, from(own_row).advanced(at), from(rows + own_column).advanced(at));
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
Kernel<MatmulParams> pick(int columns) {
  return columns == 128 ? matmul_realigned<T, 64> : matmul_realigned<T, 128>;
}

}  // namespace

Kernel<MatmulParams> matmul_realigned_kernel(DType dtype, int columns) {
  return dtype == DType::F16 ? pick<half>(columns) : pick<nv_bfloat16>(columns);
}

}  // namespace temper::cuda
