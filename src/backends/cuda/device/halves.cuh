#pragma once

// Pairs of f16 in a 32-bit register, and the ways that floats and small integers get there.

#include "backends/cuda/device/thread.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE half2 as_halves(uint32_t bits) { return *reinterpret_cast<const half2*>(&bits); }
TEMPER_DEVICE_INLINE uint32_t as_bits(half2 pair) { return *reinterpret_cast<const uint32_t*>(&pair); }

// A 16-bit pattern in both halves of a register.
constexpr __host__ __device__ uint32_t twice(uint32_t bits) { return bits * 0x00010001U; }

// Rounds to f16. A value past its range becomes 65,504, so that an outlier does not turn a row into NaN.
TEMPER_DEVICE_INLINE uint32_t pack_halves(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

TEMPER_DEVICE_INLINE half to_half(float value) { return __low2half(as_halves(pack_halves(value, 0))); }

// (bits & mask) | fill as one instruction: given two constants, the compiler would spend two.
TEMPER_DEVICE_INLINE uint32_t mask_and_fill(uint32_t bits, uint32_t mask, uint32_t fill) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(fill));
  return result;
}

// The f16 whose mantissa bit `bit` is worth 1. An integer written into the mantissa from that bit up is thereby added
// to it, which converts with no conversion instruction.
constexpr __host__ __device__ uint32_t carrier(int bit) { return twice((25 - bit) << 10); }

// Undoes the carrier, and subtracts `zero` in the same step. Exact.
TEMPER_DEVICE_INLINE half2 remove_carrier(uint32_t carried, int bit, int zero) {
  return __hsub2(as_halves(carried), as_halves(carrier(bit) + twice(zero << bit)));
}

// The `width` bits at `position` of each half of `word`, less `zero`. Fields in the same byte share one shift.
TEMPER_DEVICE_INLINE half2 fields_to_halves(uint32_t word, int position, int width, int zero = 0) {
  const int bit = position % 8 + width <= 10 ? position % 8 : 0;
  const uint32_t mask = twice(((1U << width) - 1) << bit);
  return remove_carrier(mask_and_fill(word >> (position - bit), mask, carrier(bit)), bit, zero);
}

// The same for integers whose kLow low bits and kHigh high bits are in different words.
template <int kLow, int kHigh>
TEMPER_DEVICE_INLINE half2 split_fields_to_halves(uint32_t low, int low_position, uint32_t high, int high_position,
                                                  int zero) {
  const int bit = low_position % 8;
  const int shift = high_position - (bit + kLow);
  const uint32_t carried = mask_and_fill(low >> (low_position - bit), twice(((1U << kLow) - 1) << bit), carrier(bit));
  const uint32_t high_mask = twice(((1U << kHigh) - 1) << (bit + kLow));
  return remove_carrier(mask_and_fill(shift >= 0 ? high >> shift : high << -shift, high_mask, carried), bit, zero);
}

}  // namespace temper::cuda
