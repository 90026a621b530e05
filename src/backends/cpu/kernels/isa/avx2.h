#pragma once

// AVX2 with FMA and F16C. isa/portable.h says what each name means.

#include <immintrin.h>

#include "backends/cpu/kernels/vector_types.h"

namespace temper::cpu::avx2 {

constexpr int kRegisters = 16;
constexpr bool kWideDot = false;
constexpr bool kSignedDot = true;

TEMPER_FORCE_INLINE void pin(I32& value) { asm("" : "+x"(value)); }

TEMPER_FORCE_INLINE F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

TEMPER_FORCE_INLINE I32 load_i8(const void* address) { return I32(_mm256_cvtepi8_epi32(_mm_loadu_si64(address))); }
TEMPER_FORCE_INLINE I32 load_u16(const void* address) { return I32(_mm256_cvtepu16_epi32(load<__m128i>(address))); }

TEMPER_FORCE_INLINE void store_i8(void* address, I32 value) {
  const auto words = __m256i(value);
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  _mm_storeu_si64(address, _mm_packs_epi16(halves, halves));
}

TEMPER_FORCE_INLINE F32 load_f16(const void* address) { return _mm256_cvtph_ps(load<__m128i>(address)); }

TEMPER_FORCE_INLINE void store_f16(void* address, F32 value) {
  store(address, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

TEMPER_FORCE_INLINE I32 pick_bytes(I32 words, uint32_t selector) {
  return I32(_mm256_shuffle_epi8(__m256i(words), __m256i(shuffle_indices(selector))));
}

TEMPER_FORCE_INLINE I32 look_up(const int8_t* table, I32 indices) {
  return I32(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(table)), __m256i(indices)));
}

TEMPER_FORCE_INLINE I32 dot_halves(I32 a, I32 b) { return I32(_mm256_madd_epi16(__m256i(a), __m256i(b))); }

// The instruction's first operand is unsigned, so signed codes hand their signs to the activations.
template <bool Signed>
TEMPER_FORCE_INLINE I32 dot(I32 sums, I32 codes, I32 activations) {
  const auto left = Signed ? _mm256_abs_epi8(__m256i(codes)) : __m256i(codes);
  const auto right = Signed ? _mm256_sign_epi8(__m256i(activations), __m256i(codes)) : __m256i(activations);
  return I32(I16(sums) + I16(_mm256_maddubs_epi16(left, right)));
}

}  // namespace temper::cpu::avx2
