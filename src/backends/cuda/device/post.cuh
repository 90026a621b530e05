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

// No element's bits are a greater number than a blank's. So the greatest of some elements and kWhole, place by place in
// a word, is kWhole unless one of them is blank.
template <class Element>
struct Mark {
  static constexpr uint32_t kWhole = sizeof(Element) == 2 ? kBlank - 0x10001 : kBlank - 1;

  template <class Vector>
  static TEMPER_DEVICE_INLINE uint32_t of(const Vector& vector) {
    uint32_t words[sizeof(Vector) / 4];
    memcpy(words, &vector, sizeof(Vector));
    uint32_t most = kWhole;
#pragma unroll
    for (const uint32_t word : words) most = sizeof(Element) == 2 ? __vmaxu2(most, word) : max(most, word);
    return most;
  }
};

// Loads vector i from source_of(i), where is_wanted(i), until none has a blank; the others must have none. When
// patience runs out, it waits for the kernel before instead, and takes what is there.
//
// All of a block's warps go round this loop while the step waits, so each instruction in it delays the news.
template <class Element, class Vector, int kCount, class SourceOf, class IsWanted>
TEMPER_DEVICE_INLINE void await(Vector (&vectors)[kCount], Patience patience, SourceOf source_of, IsWanted is_wanted) {
  constexpr uint32_t kWhole = Mark<Element>::kWhole;
  const Vector* sources[kCount];
  uint32_t marks[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    sources[i] = reinterpret_cast<const Vector*>(source_of(i));
    marks[i] = is_wanted(i) ? kBlank : kWhole;
  }
  const auto look = [&] {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (marks[i] != kWhole) vectors[i] = peek(sources[i]);
    }
  };
#pragma unroll 1
  for (; patience != 0; --patience) {
    look();
    uint32_t all = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) all |= marks[i] = Mark<Element>::of(vectors[i]);
    if (all == kWhole) return;
  }
  wait_for_inputs();
  look();
}

template <class Element, class Vector>
TEMPER_DEVICE_INLINE Vector await(const Vector* source, Patience patience) {
  Vector vector[1];
  await<Element>(vector, patience, [&](int) { return source; }, [](int) { return true; });
  return vector[0];
}

// One vector that is asked for long before it is needed, by when it has most likely been posted.
template <class Element, class Vector = Element>
class Awaited {
 public:
  TEMPER_DEVICE_INLINE void request(const Vector* source, Patience patience) {
    if (patience == 0) wait_for_inputs();
    value_ = peek(source);
  }

  TEMPER_DEVICE_INLINE Vector get(const Vector* source, Patience patience) {
    if (Mark<Element>::of(value_) != Mark<Element>::kWhole) [[unlikely]]
      value_ = await<Element>(source, patience);
    return value_;
  }

 private:
  Vector value_ = {};
};

}  // namespace temper::cuda
