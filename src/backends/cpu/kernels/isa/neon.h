#pragma once

// NEON with the dot-product extension. isa/portable.h says what each name means.

#include <arm_neon.h>

#include "backends/cpu/kernels/vector_types.h"

namespace temper::cpu::neon {

constexpr int kRegisters = 32;
constexpr bool kWideDot = true;
constexpr bool kSignedDot = true;

TEMPER_FORCE_INLINE void pin(I32& value) { asm("" : "+w"(value)); }

TEMPER_FORCE_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return F32(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

TEMPER_FORCE_INLINE I32 load_i8(const void* address) {
  return I32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(load<int32_t>(address)))))));
}

TEMPER_FORCE_INLINE I32 load_u16(const void* address) { return I32(vmovl_u16(load<uint16x4_t>(address))); }

TEMPER_FORCE_INLINE void store_i8(void* address, I32 value) {
  const int16x4_t halves = vmovn_s32(int32x4_t(value));
  store(address, vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0));
}

TEMPER_FORCE_INLINE F32 load_f16(const void* address) { return F32(vcvt_f32_f16(load<float16x4_t>(address))); }
TEMPER_FORCE_INLINE void store_f16(void* address, F32 value) { store(address, vcvt_f16_f32(float32x4_t(value))); }

TEMPER_FORCE_INLINE I32 pick_bytes(I32 words, uint32_t selector) {
  return I32(vqtbl1q_u8(uint8x16_t(words), uint8x16_t(shuffle_indices(selector))));
}

TEMPER_FORCE_INLINE I32 look_up(const int8_t* table, I32 indices) {
  return I32(vqtbl1q_s8(vld1q_s8(table), uint8x16_t(indices)));
}

TEMPER_FORCE_INLINE I32 dot_halves(I32 a, I32 b) {
  const auto left = int16x8_t(a);
  const auto right = int16x8_t(b);
  return I32(vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right)));
}

template <bool Signed>
TEMPER_FORCE_INLINE I32 dot(I32 sums, I32 codes, I32 activations) {
  return I32(vdotq_s32(int32x4_t(sums), int8x16_t(codes), int8x16_t(activations)));
}

}  // namespace temper::cpu::neon
