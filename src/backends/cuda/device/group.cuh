#pragma once

#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

// As warp_reduce, for a power of two of lanes that is known only at run time, and is the same across the block.
template <class T, class Combine>
TEMPER_DEVICE_INLINE T partial_warp_reduce(T value, int lanes, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    if (distance >= lanes) break;
    value = combine(value, shuffle_xor(value, distance));
  }
  return value;
}

// The threads that share a row: a part of a warp, or else the whole block. Their number is a power of two that the
// launcher chooses, so that one kernel serves rows of any length.
struct RowGroup {
  int lanes;

  TEMPER_DEVICE_INLINE int lane() const { return static_cast<int>(threadIdx.x) & (lanes - 1); }

  // Among the groups of the grid.
  TEMPER_DEVICE_INLINE int64_t index() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(lanes) - 1);
  }

  // Every thread of the block calls this.
  template <class T, class Combine>
  TEMPER_DEVICE_INLINE T reduce(T value, T identity, Combine combine) const {
    return lanes > kWarpLanes ? block_reduce(value, identity, combine) : partial_warp_reduce(value, lanes, combine);
  }
};

}  // namespace temper::cuda
