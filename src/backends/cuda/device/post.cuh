#pragma once

// Values that are their own flags: see posts.h. Learning of a value this way takes one trip to L2 and back, where a
// fence, a counter and then the load take three.

#include <cstring>

#include "backends/cuda/device/activations.cuh"

namespace temper::cuda {

// A load that sees other blocks' stores, of one, two or four words.
template <class T>
TEMPER_DEVICE_INLINE T peek(const T* source) {
  uint32_t words[4];
  if constexpr (sizeof(T) == 4) {
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(words[0]) : "l"(source) : "memory");
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("ld.relaxed.gpu.global.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(source)
                 : "memory");
  } else {
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(source)
                 : "memory");
  }
  T value;
  memcpy(&value, words, sizeof(T));
  return value;
}

// The store that peek() may meet.
template <class T>
TEMPER_DEVICE_INLINE void post(T* target, T value) {
  uint32_t words[4] = {};
  memcpy(words, &value, sizeof(T));
  if constexpr (sizeof(T) == 2) {
    asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(target), "h"(static_cast<uint16_t>(words[0])));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(target), "r"(words[0]));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile("st.relaxed.gpu.global.v2.b32 [%0], {%1, %2};" ::"l"(target), "r"(words[0]), "r"(words[1]));
  } else {
    asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3]));
  }
}

// As store(), for a float, float2 or float4.
template <class Vector>
TEMPER_DEVICE_INLINE void post(const Activations& matrix, int64_t row, int column, Vector values) {
  if (!matrix.is_half) return post(reinterpret_cast<Vector*>(element<float>(matrix, row, column)), values);
  post(reinterpret_cast<decltype(to_halves(values))*>(element<half>(matrix, row, column)), to_halves(values));
}

// Whether any element of a vector is still blank.
template <class Element, class Vector>
TEMPER_DEVICE_INLINE bool has_blank(const Vector& vector) {
  uint32_t words[sizeof(Vector) / 4];
  memcpy(words, &vector, sizeof(Vector));
  uint32_t most = 0;
#pragma unroll
  for (const uint32_t word : words) most = sizeof(Element) == 2 ? __vmaxu2(most, word) : max(most, word);
  return sizeof(Element) == 2 ? most >= kBlank << 16 || ~most << 16 == 0 : most == kBlank;
}

// Loads vector i from source_of(i), where that is not null, until none has a blank. When patience runs out, it waits
// for the kernel before instead, and takes what is there.
template <class Element, class Vector, int kCount, class SourceOf>
TEMPER_DEVICE_INLINE void await(Vector (&vectors)[kCount], Patience patience, SourceOf source_of) {
  bool missing[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) missing[i] = source_of(i) != nullptr;
#pragma unroll 1
  for (bool again = true; again; --patience) {
    if (patience == 0) wait_for_inputs();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (missing[i]) vectors[i] = peek(reinterpret_cast<const Vector*>(source_of(i)));
    }
    again = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) again |= missing[i] = missing[i] && has_blank<Element>(vectors[i]);
    again &= patience != 0;
  }
}

// One vector that is asked for long before it is needed, by when it has most likely been posted.
template <class Element, class Vector = Element>
class Awaited {
 public:
  TEMPER_DEVICE_INLINE void request(const Vector* source, Patience patience) {
    if (patience == 0) wait_for_inputs();
    value_[0] = peek(source);
  }

  TEMPER_DEVICE_INLINE Vector get(const Vector* source, Patience patience) {
    if (has_blank<Element>(value_[0])) await<Element>(value_, patience, [&](int) { return source; });
    return value_[0];
  }

 private:
  Vector value_[1] = {};
};

}  // namespace temper::cuda
