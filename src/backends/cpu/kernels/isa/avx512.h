#pragma once

// AVX-512 with VNNI. isa/portable.h says what each name means.

#include <immintrin.h>

#include "backends/cpu/kernels/vector_types.h"

namespace temper::cpu::avx512 {

constexpr int kRegisters = 32;
constexpr bool kWideDot = true;
constexpr bool kSignedDot = false;

TEMPER_FORCE_INLINE void pin(I32& value) { asm("" : "+v"(value)); }

TEMPER_FORCE_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }

TEMPER_FORCE_INLINE I32 load_i8(const void* address) { return I32(_mm512_cvtepi8_epi32(load<__m128i>(address))); }
TEMPER_FORCE_INLINE I32 load_u16(const void* address) { return I32(_mm512_cvtepu16_epi32(load<__m256i>(address))); }
TEMPER_FORCE_INLINE void store_i8(void* address, I32 value) { store(address, _mm512_cvtepi32_epi8(__m512i(value))); }

TEMPER_FORCE_INLINE F32 load_f16(const void* address) { return _mm512_cvtph_ps(load<__m256i>(address)); }

TEMPER_FORCE_INLINE void store_f16(void* address, F32 value) {
  store(address, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

TEMPER_FORCE_INLINE I32 pick_bytes(I32 words, uint32_t selector) {
  return I32(_mm512_shuffle_epi8(__m512i(words), __m512i(shuffle_indices(selector))));
}

TEMPER_FORCE_INLINE I32 look_up(const int8_t* table, I32 indices) {
  return I32(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(table)), __m512i(indices)));
}

TEMPER_FORCE_INLINE I32 dot_halves(I32 a, I32 b) { return I32(_mm512_madd_epi16(__m512i(a), __m512i(b))); }

template <bool Signed>
TEMPER_FORCE_INLINE I32 dot(I32 sums, I32 codes, I32 activations) {
  static_assert(!Signed);
  return I32(_mm512_dpbusd_epi32(__m512i(sums), __m512i(codes), __m512i(activations)));
}

}  // namespace temper::cpu::avx512
