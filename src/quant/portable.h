#pragma once

// All that differs between the three languages that compile the format headers: host C++, CUDA and Metal.
//
// TEMPER_DEVICE, TEMPER_THREAD and TEMPER_CONSTANT are Metal's address spaces, and empty elsewhere.
// TEMPER_CODEBOOK(Type, name, entries...) defines a constant table, read as `name(index)`.

#ifdef __METAL_VERSION__

#include <metal_stdlib>

#define TEMPER_INLINE inline
#define TEMPER_DEVICE device
#define TEMPER_THREAD thread
#define TEMPER_CONSTANT constant
#define TEMPER_CODEBOOK(Type, name, ...)          \
  constant Type name##_entries[] = {__VA_ARGS__}; \
  inline Type name(int index) { return name##_entries[index]; }

#else

#include <cstdint>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "core/half.h"
#include "core/portable.h"

#define TEMPER_DEVICE
#define TEMPER_THREAD
#define TEMPER_CONSTANT
// CUDA gives a function's static table one copy on the host and one on the device, and drops those that go unused.
#define TEMPER_CODEBOOK(Type, name, ...)              \
  TEMPER_INLINE Type name(int index) {                \
    static constexpr Type kEntries[] = {__VA_ARGS__}; \
    return kEntries[index];                           \
  }

#endif

namespace temper {
namespace quant {

TEMPER_INLINE float from_f16_bits(uint16_t bits) {
#if defined(__METAL_VERSION__)
  return float(as_type<half>(bits));
#elif defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(bits));
#else
  return f16_to_float(bits);
#endif
}

TEMPER_INLINE float from_f32_bits(uint32_t bits) {
#if defined(__METAL_VERSION__)
  return as_type<float>(bits);
#elif defined(__CUDA_ARCH__)
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

}  // namespace quant
}  // namespace temper
