#pragma once

#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

// The threads that share a row: a part of a warp, or else the whole block. Their number is a power of two that the
// launcher chooses, so that one kernel serves rows of any length.
struct Group {
  int lanes;

  TEMPER_DEVICE_INLINE int lane() const { return static_cast<int>(threadIdx.x) & (lanes - 1); }

  // Among the groups of the grid.
  TEMPER_DEVICE_INLINE int64_t index() const {
    return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(lanes) - 1);
  }

  // Every thread of the block calls this.
  template <class T, class Combine>
  TEMPER_DEVICE_INLINE T reduce(T value, T identity, Combine combine) const {
    if (lanes > kWarpLanes) return block_reduce(value, identity, combine);
    for (int distance = lanes / 2; distance > 0; distance /= 2) value = combine(value, shuffle_xor(value, distance));
    return value;
  }
};

}  // namespace temper::cuda
