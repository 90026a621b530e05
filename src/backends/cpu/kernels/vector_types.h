#pragma once

// The vector types of the instruction set being compiled, and the operations that need nothing but the compiler.
// Arithmetic, comparison and `?:` work lane by lane; a cast between two of these types keeps the bits.

#include <cstddef>
#include <cstdint>
#include <cstring>

#define TEMPER_FORCE_INLINE [[gnu::always_inline]] inline
#define TEMPER_UNROLL _Pragma("GCC unroll 64")

namespace temper::cpu::TEMPER_ISA {

#if defined(TEMPER_ISA_AVX512)
constexpr int kLanes = 16;
#elif defined(TEMPER_ISA_AVX2)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

template <class T, int Count>
struct VectorOf {
  using Type [[gnu::vector_size(Count * sizeof(T))]] = T;
};

template <class T, int Count = 4 * kLanes / sizeof(T)>
using Vector = typename VectorOf<T, Count>::Type;

using F32 = Vector<float>;
using I32 = Vector<int32_t>;
using U32 = Vector<uint32_t>;
using I16 = Vector<int16_t>;
using I8 = Vector<int8_t>;

// Addresses need no alignment.
template <class V>
TEMPER_FORCE_INLINE V load(const void* address) {
  V value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class V>
TEMPER_FORCE_INLINE void store(void* address, V value) {
  std::memcpy(address, &value, sizeof value);
}

TEMPER_FORCE_INLINE F32 splat(float value) { return value - F32{}; }
TEMPER_FORCE_INLINE I32 splat(int32_t value) { return value - I32{}; }

TEMPER_FORCE_INLINE I32 lane_indices() {
  constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<I32>(kIndices);
}

TEMPER_FORCE_INLINE F32 to_float(I32 value) { return __builtin_convertvector(value, F32); }

// The selector of pick_bytes() as a byte shuffle takes it: relative to 16 bytes and not to 4.
TEMPER_FORCE_INLINE I32 shuffle_indices(uint32_t selector) {
  return (lane_indices() & 3) * 0x04040404 + static_cast<int32_t>(selector);
}

}  // namespace temper::cpu::TEMPER_ISA
