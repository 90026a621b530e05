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

TEMPER_DEVICE_INLINE void store(const Activations& matrix, int64_t row, int column, float value) {
  if (matrix.is_half) {
    *element<half>(matrix, row, column) = to_half(value);
  } else {
    *element<float>(matrix, row, column) = value;
  }
}

// The vector forms need an address that is aligned to the vector.
TEMPER_DEVICE_INLINE void store(const Activations& matrix, int64_t row, int column, float2 values) {
  if (matrix.is_half) {
    *reinterpret_cast<uint32_t*>(element<half>(matrix, row, column)) = pack_halves(values.x, values.y);
  } else {
    *reinterpret_cast<float2*>(element<float>(matrix, row, column)) = values;
  }
}

TEMPER_DEVICE_INLINE uint2 pack_halves(float4 values) {
  return {pack_halves(values.x, values.y), pack_halves(values.z, values.w)};
}

TEMPER_DEVICE_INLINE void store(const Activations& matrix, int64_t row, int column, float4 values) {
  if (matrix.is_half) {
    *reinterpret_cast<uint2*>(element<half>(matrix, row, column)) = pack_halves(values);
  } else {
    *reinterpret_cast<float4*>(element<float>(matrix, row, column)) = values;
  }
}

}  // namespace temper::cuda
