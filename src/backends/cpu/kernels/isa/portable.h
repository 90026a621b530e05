#pragma once

// What an instruction set must provide, in terms that any CPU can run.

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "backends/cpu/kernels/vector_types.h"

namespace temper::cpu::portable {

constexpr int kRegisters = 16;
// Whether one instruction adds four byte products to a 32-bit lane. Without it, sums start in 16-bit halves of lanes.
constexpr bool kWideDot = false;
// Whether dot() takes signed codes. Where it does not, it takes unsigned ones up to 255.
constexpr bool kSignedDot = true;

// Keeps the compiler from reordering a chain of sums into one that needs more registers than there are.
TEMPER_FORCE_INLINE void pin([[maybe_unused]] I32& value) {
#ifdef __SSE2__
  asm("" : "+x"(value));
#endif
}

// a * b + c, rounded once where the instruction set can.
TEMPER_FORCE_INLINE F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }

// One narrow integer into each lane, and back.
TEMPER_FORCE_INLINE I32 load_i8(const void* address) {
  return __builtin_convertvector(load<Vector<int8_t, kLanes>>(address), I32);
}

TEMPER_FORCE_INLINE I32 load_u16(const void* address) {
  return __builtin_convertvector(load<Vector<uint16_t, kLanes>>(address), I32);
}

TEMPER_FORCE_INLINE void store_i8(void* address, I32 value) {
  store(address, __builtin_convertvector(value, Vector<int8_t, kLanes>));
}

TEMPER_FORCE_INLINE F32 load_f16(const void* address) {
  const I32 bits = load_u16(address);
  const I32 magnitude = bits & 0x7FFF;
  const I32 normal = (magnitude << 13) + (magnitude >= 0x7C00 ? splat(224 << 23) : splat(112 << 23));
  return F32((magnitude < 0x400 ? I32(to_float(magnitude) * 0x1p-24F) : normal) | (bits >> 15 << 31));
}

TEMPER_FORCE_INLINE void store_f16(void* address, F32 value) {
  const I32 magnitude = I32(value) & 0x7FFFFFFF;
  // Beside 0.5 a float's last place is an f16 subnormal's step, so the addition rounds.
  const I32 subnormal = I32(F32(magnitude) + 0.5F) - 0x3F000000;
  const I32 normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  const I32 special = magnitude > 0x7F800000 ? splat(0x7E00) : splat(0x7C00);
  const I32 bits = magnitude >= 0x47800000 ? special : magnitude < 0x38800000 ? subnormal : normal;
  store(address, __builtin_convertvector(bits | ((I32(value) >> 16) & 0x8000), Vector<uint16_t, kLanes>));
}

// Byte i of each lane becomes the lane's byte that byte i of `selector` names, or zero for 0x80.
TEMPER_FORCE_INLINE I32 pick_bytes(I32 words, uint32_t selector) {
  I32 result = {};
  TEMPER_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t source = (selector >> (8 * i)) & 0xFF;
    if (source < 4) result |= ((words >> (8 * source)) & 0xFF) << (8 * i);
  }
  return result;
}

// Each byte, below 16, indexes the table.
TEMPER_FORCE_INLINE I32 look_up(const int8_t* table, I32 indices) {
  I8 bytes = I8(indices);
  for (int i = 0; i < 4 * kLanes; ++i) bytes[i] = table[bytes[i]];
  return I32(bytes);
}

// In each lane, the dot product of two pairs of signed 16-bit halves.
TEMPER_FORCE_INLINE I32 dot_halves(I32 a, I32 b) {
#ifdef __SSE2__
  return I32(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

// Adds each lane's four byte products to `sums`. Unless kWideDot, bytes 0 and 1 go to the low half and bytes 2 and 3
// to the high, and the halves wrap. Activations lie within -127 to 127, and codes that are not Signed are below 128.
template <bool Signed>
TEMPER_FORCE_INLINE I32 dot(I32 sums, I32 codes, I32 activations) {
  const I16 even = (I16(codes) << 8 >> 8) * (I16(activations) << 8 >> 8);
  return I32(I16(sums) + even + (I16(codes) >> 8) * (I16(activations) >> 8));
}

}  // namespace temper::cpu::portable
