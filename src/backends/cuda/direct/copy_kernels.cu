// Kernels that bring a caller's tensors into the layouts that the operators' kernels read, and results back out.

#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/direct/params.h"

namespace temper::cuda {
namespace {

template <int kCount>
TEMPER_DEVICE_INLINE void load_floats(DType dtype, float* values, const void* tensor, int64_t index) {
  visit_float(dtype, [&](auto type) { cuda::load_floats<decltype(type), kCount>(values, tensor, index); });
}

struct Offsets {
  int64_t source = 0;
  int64_t target = 0;

  TEMPER_DEVICE_INLINE Offsets moved(const CopyLayout::Axis& axis, int64_t steps) const {
    return {source + steps * axis.source_stride, target + steps * axis.target_stride};
  }
};

// Of an index over the axes from `first` outwards.
TEMPER_DEVICE_INLINE Offsets locate(const CopyLayout& layout, int first, uint64_t index) {
  Offsets at;
  int axis = first;
  for (; axis + 1 < layout.rank; ++axis) {
    const uint64_t outer = index / layout.axes[axis].extent;
    at = at.moved(layout.axes[axis], index - outer * layout.axes[axis].extent);
    index = outer;
  }
  return at.moved(layout.axes[axis], index);
}

// Neighbouring threads write neighbouring runs of the target.
template <int kRun>
__global__ void __launch_bounds__(kStridedThreads) strided_copy(const __grid_constant__ StridedCopyParams p) {
  let_next_kernel_start();
  const int64_t index = int64_t{blockIdx.x} * kStridedThreads + threadIdx.x;
  const Offsets at = locate(p.layout, 0, index * kRun);
  wait_for_inputs();
  if (index >= p.count) return;
  float values[kRun];
  load_floats<kRun>(p.source_dtype, values, p.source, at.source);
  store_floats<kRun>(p.target_dtype, p.target, at.target, values);
}

// A block owns a tile. It reads it along the source's rows and writes it along the target's.
__global__ void __launch_bounds__(kStridedThreads) transposing_copy(const __grid_constant__ StridedCopyParams p) {
  constexpr int kLines = kStridedThreads / kTransposedTile;  // That the block moves at once.
  constexpr int kRounds = kTransposedTile / kLines;
  __shared__ float tile[kTransposedTile][kTransposedTile + 1];
  let_next_kernel_start();
  const CopyLayout::Axis& along = p.layout.axes[0];
  const CopyLayout::Axis& across = p.layout.axes[1];
  const auto tiles_along = static_cast<unsigned>((along.extent + kTransposedTile - 1) / kTransposedTile);
  const auto tiles_across = static_cast<unsigned>((across.extent + kTransposedTile - 1) / kTransposedTile);
  const int64_t first_along = int64_t{blockIdx.x % tiles_along} * kTransposedTile;
  const int64_t first_across = int64_t{blockIdx.x / tiles_along % tiles_across} * kTransposedTile;
  const Offsets corner = locate(p.layout, 2, blockIdx.x / tiles_along / tiles_across)
                             .moved(along, first_along)
                             .moved(across, first_across);
  const auto length = static_cast<int>(min(along.extent - first_along, int64_t{kTransposedTile}));
  const auto height = static_cast<int>(min(across.extent - first_across, int64_t{kTransposedTile}));
  const int line = threadIdx.x / kTransposedTile;
  const int cell = threadIdx.x % kTransposedTile;
  wait_for_inputs();

  visit_float(p.source_dtype, [&](auto type) {
    const auto* source = static_cast<const decltype(type)*>(p.source) + corner.source + min(cell, height - 1);
    decltype(type) held[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) held[i] = source[min(line + i * kLines, length - 1) * along.source_stride];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) tile[cell][line + i * kLines] = static_cast<float>(held[i]);
  });
  __syncthreads();
  if (cell >= length) return;
  visit_float(p.target_dtype, [&](auto type) {
    auto* target = static_cast<decltype(type)*>(p.target) + corner.moved(along, cell).target;
#pragma unroll 4
    for (int row = line; row < height; row += kLines) {
      target[row * across.target_stride] = static_cast<decltype(type)>(tile[row][cell]);
    }
  });
}

// A block owns a slab, and four neighbouring lanes a position: they read 64 bytes of it at a time, and a warp writes
// whole cache lines of four planes.
__global__ void __launch_bounds__(kStridedThreads) paging(const __grid_constant__ PagingParams p) {
  constexpr int kPlanes = kStridedThreads / kSlabPositions;
  let_next_kernel_start();
  const PagingParams::Half& own = p.halves[blockIdx.y];
  const int page = blockIdx.x / own.slabs.kv_heads;
  const int head = blockIdx.x % own.slabs.kv_heads;
  const int cell = threadIdx.x / kPlanes;
  const int position = page % p.pages * kSlabPositions + cell;
  const int64_t start = page / p.pages * own.strides[0] + head * own.strides[1] + position * own.strides[2];
  std::byte* slab = own.slabs.at(page, head);
  wait_for_inputs();
  if (position >= p.positions) return;

  for (int plane = threadIdx.x % kPlanes; plane * kStridedRun < own.slabs.head_size; plane += kPlanes) {
    const int64_t first = start + plane * kStridedRun * own.strides[3];
    float values[kStridedRun];
    if (own.vectorized) {
      load_floats<kStridedRun>(own.dtype, values, own.source, first);
    } else {
#pragma unroll
      for (int i = 0; i < kStridedRun; ++i)
        load_floats<1>(own.dtype, values + i, own.source, first + i * own.strides[3]);
    }
    store_floats<half, kStridedRun>(slab + plane * kPlaneBytes, cell * kStridedRun, values);
  }
}

}  // namespace

Kernel<StridedCopyParams> strided_copy_kernel(bool vectorized) {
  return vectorized ? strided_copy<kStridedRun> : strided_copy<1>;
}

Kernel<StridedCopyParams> transposing_copy_kernel() { return transposing_copy; }
Kernel<PagingParams> paging_kernel() { return paging; }

}  // namespace temper::cuda
