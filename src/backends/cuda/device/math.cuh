#pragma once

#include "backends/cuda/device/thread.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float sigmoid(float value) { return __fdividef(1, 1 + __expf(-value)); }
TEMPER_DEVICE_INLINE float silu(float value) { return __fdividef(value, 1 + __expf(-value)); }

// RoPE's cosine and sine for one pair.
TEMPER_DEVICE_INLINE float2 turn_at(int32_t position, float frequency, float magnitude) {
  float sine;
  float cosine;
  sincosf(static_cast<float>(position) * frequency, &sine, &cosine);
  return {cosine * magnitude, sine * magnitude};
}

// Unsigned integers in the order of the floats. No number gives 0.
TEMPER_DEVICE_INLINE uint32_t ordered(float value) {
  const uint32_t bits = __float_as_uint(value);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

TEMPER_DEVICE_INLINE float from_ordered(uint32_t key) {
  return __uint_as_float(key >> 31 != 0 ? key & 0x7FFFFFFFU : ~key);
}

}  // namespace temper::cuda
