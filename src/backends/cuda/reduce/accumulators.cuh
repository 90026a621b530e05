#pragma once

// What a reduction carries. add() takes elements in rising order of index; Combine takes accumulators in any order.

#include <climits>

#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/reduce/params.h"

namespace temper::cuda {

struct Total {
  float sum;

  static TEMPER_DEVICE_INLINE Total empty() { return {0}; }
  TEMPER_DEVICE_INLINE void add(const ReduceParams&, float element, int) { sum += element; }

  struct Combine {
    TEMPER_DEVICE_INLINE Total operator()(Total a, Total b) const { return {a.sum + b.sum}; }
  };

  template <class T>
  TEMPER_DEVICE_INLINE void store(const ReduceParams& p, int64_t result) const {
    static_cast<T*>(p.out)[result] = static_cast<T>(sum * p.factor);
  }
};

struct Greatest {
  float value;
  int index;

  static TEMPER_DEVICE_INLINE Greatest empty() { return {-kInfinity, INT_MAX}; }
  // NaN beats every number.
  static TEMPER_DEVICE_INLINE bool beats(float a, float b) { return !(a <= b) && b == b; }

  TEMPER_DEVICE_INLINE void add(const ReduceParams& p, float element, int at) {
    if (beats(element * p.factor, value)) *this = {element * p.factor, at};
  }

  struct Combine {
    TEMPER_DEVICE_INLINE Greatest operator()(Greatest a, Greatest b) const {
      return beats(b.value, a.value) || (!beats(a.value, b.value) && b.index < a.index) ? b : a;
    }
  };

  template <class T>
  TEMPER_DEVICE_INLINE void store(const ReduceParams& p, int64_t result) const {
    if (p.gives_index) {
      static_cast<int*>(p.out)[result] = index == INT_MAX ? 0 : index;  // Nothing beat minus infinity.
    } else {
      static_cast<T*>(p.out)[result] = static_cast<T>(value * p.factor);
    }
  }
};

// Reads what another block left, past L1.
template <class Accumulator>
TEMPER_DEVICE_INLINE Accumulator load_partial(const ReduceParams& p, int64_t index) {
  using Bits = std::conditional_t<sizeof(Accumulator) == 4, unsigned, unsigned long long>;
  const Bits bits = __ldcg(static_cast<const Bits*>(p.partials) + index);
  Accumulator partial;
  memcpy(&partial, &bits, sizeof partial);
  return partial;
}

}  // namespace temper::cuda
