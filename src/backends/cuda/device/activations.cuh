#pragma once

// Loads and stores of activations, whichever type holds them. The branch on the type is uniform.

#include "backends/cuda/device/halves.cuh"

namespace temper::cuda {

template <class T>
TEMPER_DEVICE_INLINE T* element(const Activations& matrix, int64_t row, int column) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + column;
}

TEMPER_DEVICE_INLINE float load(const Activations& matrix, int64_t row, int column) {
  return matrix.is_half ? __half2float(*element<half>(matrix, row, column)) : *element<float>(matrix, row, column);
}

TEMPER_DEVICE_INLINE half to_halves(float value) { return to_half(value); }
TEMPER_DEVICE_INLINE uint32_t to_halves(float2 values) { return pack_halves(values.x, values.y); }
TEMPER_DEVICE_INLINE uint2 to_halves(float4 values) {
  return {pack_halves(values.x, values.y), pack_halves(values.z, values.w)};
}

// Of a float, float2 or float4, to an address that is aligned to it.
template <class Vector>
TEMPER_DEVICE_INLINE void store(const Activations& matrix, int64_t row, int column, Vector values) {
  if (matrix.is_half) {
    *reinterpret_cast<decltype(to_halves(values))*>(element<half>(matrix, row, column)) = to_halves(values);
  } else {
    *reinterpret_cast<Vector*>(element<float>(matrix, row, column)) = values;
  }
}

}  // namespace temper::cuda
