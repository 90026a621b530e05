#pragma once

#include "backends/metal/shaders/interface.h"

// A sum must round alike in every specialisation, so fused multiply-adds are written out where they are wanted.
#pragma STDC FP_CONTRACT OFF

using namespace metal;
using namespace temper;
using namespace temper::shader;

// A loop whose count comes from function constants. Unrolled, the arrays of `limit` elements that it indexes stay in
// registers, and the elements past `count` vanish.
#define UNROLLED(i, count, limit) _Pragma("clang loop unroll(full)") for (int i = 0; i < (limit) && i < (count); ++i)

// For what an inner loop calls. Apple's compiler would inline it anyway, and the emulator's would not.
#define HOT __attribute__((always_inline)) inline

// For the headers that host code shares.
inline float logf(float value) { return log(value); }

inline float sigmoid(float x) { return 1.0F / (1.0F + exp(-x)); }

inline float sum_of(float4 v) { return (v.x + v.y) + (v.z + v.w); }
inline float max_of(float4 v) { return fmax(fmax(v.x, v.y), fmax(v.z, v.w)); }

// Divides only where there is more than one axis: the GPU has no 64-bit divider.
inline long offset_at(constant Axes& axes, long index) {
  long offset = 0;
  int axis = 0;
  for (; axis + 1 < axes.rank; ++axis) {
    const long outer = (index | axes.extents[axis]) >> 32 == 0 ? long(uint(index) / uint(axes.extents[axis]))
                                                               : index / axes.extents[axis];
    offset += (index - outer * axes.extents[axis]) * axes.strides[axis];
    index = outer;
  }
  return offset + index * axes.strides[axis];
}
