#pragma once

// The vector interface that every kernel is written in: vector_types.h, one header of isa/, and what follows here.
//
// Code in this folder is compiled with instructions that the machine may lack. It must define nothing outside its
// namespace, so it calls no inline function of another folder or of the standard library that might be left out of
// line, and it has no static initialisers.

#if defined(TEMPER_ISA_AVX512)
#include "backends/cpu/kernels/isa/avx512.h"
#elif defined(TEMPER_ISA_NEON)
#include "backends/cpu/kernels/isa/neon.h"
#elif defined(TEMPER_ISA_AVX2)
#include "backends/cpu/kernels/isa/avx2.h"
#else
#include "backends/cpu/kernels/isa/portable.h"
#endif

namespace temper::cpu::TEMPER_ISA {

constexpr float kInfinity = __builtin_inff();

// Of scalars or vectors. They give `b` when either is NaN.
template <class V>
TEMPER_FORCE_INLINE constexpr V max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
TEMPER_FORCE_INLINE constexpr V min(V a, V b) {
  return a < b ? a : b;
}

// The first `count` lanes, which may be more than there are; `rest` fills the others.
TEMPER_FORCE_INLINE F32 load_first(const float* address, int64_t count, float rest = 0) {
  if (count >= kLanes) [[likely]] {
    return load<F32>(address);
  }
  F32 value = splat(rest);
  std::memcpy(&value, address, count * sizeof(float));
  return value;
}

TEMPER_FORCE_INLINE void store_first(float* address, int64_t count, F32 value) {
  if (count >= kLanes) [[likely]] {
    store(address, value);
  } else {
    const F32 copy = value;  // Only this one needs an address.
    std::memcpy(address, &copy, count * sizeof(float));
  }
}

TEMPER_FORCE_INLINE F32 load_bf16(const void* address) { return F32(load_u16(address) << 16); }

// Four bytes from memory, in every lane.
TEMPER_FORCE_INLINE I32 splat_word(const void* address) { return splat(load<int32_t>(address)); }

// Combines the halves of a vector until four lanes are left. Taking them by address would keep the caller's sum in
// memory for the whole of its loop.
template <class T, int Count = kLanes, class Combine>
TEMPER_FORCE_INLINE Vector<T, 4> fold_to_four(Vector<T, Count> v, Combine combine) {
  if constexpr (Count == 16) {
    const Vector<T, 8> low = {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
    const Vector<T, 8> high = {v[8], v[9], v[10], v[11], v[12], v[13], v[14], v[15]};
    return fold_to_four<T, 8>(combine(low, high), combine);
  } else if constexpr (Count == 8) {
    return combine(Vector<T, 4>{v[0], v[1], v[2], v[3]}, Vector<T, 4>{v[4], v[5], v[6], v[7]});
  } else {
    return v;
  }
}

template <class T, class Combine>
TEMPER_FORCE_INLINE T fold(Vector<T> value, Combine combine) {
  const Vector<T, 4> four = fold_to_four<T>(value, combine);
  const Vector<T, 4> two = combine(four, Vector<T, 4>{four[2], four[3], four[2], four[3]});
  return combine(two, Vector<T, 4>{two[1], two[1], two[3], two[3]})[0];
}

constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kMax = [](auto a, auto b) { return max(a, b); };

TEMPER_FORCE_INLINE float sum_lanes(F32 value) { return fold<float>(value, kAdd); }
TEMPER_FORCE_INLINE int32_t sum_lanes(I32 value) { return fold<int32_t>(value, kAdd); }
TEMPER_FORCE_INLINE float max_lanes(F32 value) { return fold<float>(value, kMax); }
TEMPER_FORCE_INLINE int32_t max_lanes(I32 value) { return fold<int32_t>(value, kMax); }

// Beside this, a float's last place is 1: adding it rounds to an integer, which is left in the low bits.
constexpr float kRounder = 0x1.8p23F;

// To the nearest, for magnitudes below 2^22.
TEMPER_FORCE_INLINE I32 round_to_int(F32 value) { return I32(value + kRounder) - I32(splat(kRounder)); }

// Within 3e-7 of the result. Exactly 1 at 0 and exactly 0 below -87; it stops growing at 88.
TEMPER_FORCE_INLINE F32 exp(F32 x) {
  const F32 bounded = min(splat(88.0F), x);
  const F32 shifted = fma(bounded, splat(1.44269504F), splat(kRounder));
  const F32 exponent = shifted - kRounder;
  // ln 2 in two parts, the first short enough for an exact product.
  const F32 rest = fma(exponent, splat(2.12194440e-4F), fma(exponent, splat(-0.693359375F), bounded));
  F32 series = splat(1.0F / 720);
  constexpr float kTerms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  TEMPER_UNROLL
  for (const float term : kTerms) series = fma(series, rest, splat(term));
  return x < -87.0F ? F32{} : series * F32((I32(shifted) + 127) << 23);
}

TEMPER_FORCE_INLINE F32 tanh(F32 x) { return 1.0F - 2.0F / (exp(x + x) + 1.0F); }
TEMPER_FORCE_INLINE F32 silu(F32 x) { return x / (exp(-x) + 1.0F); }

constexpr int kCacheLine = 64;

// Addresses past the end of an allocation are harmless.
TEMPER_FORCE_INLINE void prefetch(const void* address, int bytes = 1) {
  TEMPER_UNROLL
  for (int offset = 0; offset < bytes; offset += kCacheLine)
    __builtin_prefetch(static_cast<const std::byte*>(address) + offset);
}

// Only as far as the second-level cache, which can wait for more lines at once than the first.
TEMPER_FORCE_INLINE void prefetch_far(const void* address, int bytes = 1) {
  TEMPER_UNROLL
  for (int offset = 0; offset < bytes; offset += kCacheLine) {
    __builtin_prefetch(static_cast<const std::byte*>(address) + offset, 0, 2);
  }
}

}  // namespace temper::cpu::TEMPER_ISA
