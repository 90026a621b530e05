#pragma once

// Reductions across lanes and warps. Every thread gets the result, and the order of the operations is fixed.

#include <cstring>

#include "backends/cuda/device/thread.cuh"

namespace temper::cuda {

struct Sum {
  template <class T>
  TEMPER_DEVICE_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

// Ignores NaN.
struct Max {
  TEMPER_DEVICE_INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// For any plain struct of whole words.
template <class T>
TEMPER_DEVICE_INLINE T shuffle_xor(T value, int lane_mask) {
  static_assert(sizeof(T) % 4 == 0);
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, lane_mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Over each aligned group of kLanes lanes. `combine` is commutative.
template <int kLanes = kWarpLanes, class T, class Combine>
TEMPER_DEVICE_INLINE T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) value = combine(value, shuffle_xor(value, distance));
  return value;
}

// Over a block of whole warps. It may be called again at once.
template <class T, class Combine>
TEMPER_DEVICE_INLINE T block_reduce(T value, T identity, Combine combine) {
  __shared__ T of_warp[kWarpLanes];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warp[threadIdx.x / kWarpLanes] = value;
  __syncthreads();
  return warp_reduce(lane_index() < blockDim.x / kWarpLanes ? of_warp[lane_index()] : identity, combine);
}

}  // namespace temper::cuda
