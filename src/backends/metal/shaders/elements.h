#pragma once

// Arrays of F32, F16 or BF16, whose format is a function constant. They need only their elements' alignment.

#include "backends/metal/shaders/prelude.h"

inline bool is_float_format(int format) {
  return format == kFormatF32 || format == kFormatF16 || format == kFormatBF16;
}

inline int element_bytes(int format) { return format == kFormatF32 ? 4 : 2; }

inline float load1(int format, device const uchar* array, long index) {
  if (format == kFormatF32) return ((device const float*)array)[index];
  if (format == kFormatF16) return float(((device const half*)array)[index]);
  return as_type<float>(uint(((device const ushort*)array)[index]) << 16);
}

inline float4 load4(int format, device const uchar* array, long index) {
  if (format == kFormatF32) return float4(*(device const packed_float4*)(array + 4 * index));
  if (format == kFormatF16) return float4(half4(*(device const packed_half4*)(array + 2 * index)));
  return as_type<float4>(uint4(ushort4(*(device const packed_ushort4*)(array + 2 * index))) << 16U);
}

// Elements from `end` on read as `fill`. Unless `ragged`, all four must be before `end`.
inline float4 load4_before(int format, device const uchar* array, long index, long end, float fill, bool ragged) {
  if (!ragged || index + 4 <= end) return load4(format, array, index);
  float4 result = float4(fill);
  UNROLLED(i, 3, 3) {
    if (index + i < end) result[i] = load1(format, array, index + i);
  }
  return result;
}

inline float4 load4_before(int format, device const uchar* array, long index, long end, float fill) {
  return load4_before(format, array, index, end, fill, kRagged != 0);
}

// Rounds to nearest, ties to even.
inline ushort bf16_bits(float value) {
  const uint bits = as_type<uint>(value);
  return ushort(isnan(value) ? 0x7FC0U : (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

inline void store1(int format, device uchar* array, long index, float value) {
  if (format == kFormatF32) {
    ((device float*)array)[index] = value;
  } else if (format == kFormatF16) {
    ((device half*)array)[index] = half(value);
  } else {
    ((device ushort*)array)[index] = bf16_bits(value);
  }
}

inline void store4(int format, device uchar* array, long index, float4 values) {
  if (format == kFormatF32) {
    *(device packed_float4*)(array + 4 * index) = values;
  } else if (format == kFormatF16) {
    *(device packed_half4*)(array + 2 * index) = half4(values);
  } else {
    *(device packed_ushort4*)(array + 2 * index) =
        ushort4(bf16_bits(values.x), bf16_bits(values.y), bf16_bits(values.z), bf16_bits(values.w));
  }
}

inline void store4_before(int format, device uchar* array, long index, long end, float4 values) {
  if (!kRagged || index + 4 <= end) {
    store4(format, array, index, values);
    return;
  }
  UNROLLED(i, 3, 3) {
    if (index + i < end) store1(format, array, index + i, values[i]);
  }
}
