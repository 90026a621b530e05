#pragma once

#include <cstdint>

#include "core/portable.h"

namespace temper {

// Turns a row-major index over a few axes into an offset in elements. A stride of 0 broadcasts.
struct AxisMap {
  static constexpr int kMaxAxes = 4;

  int rank = 0;
  int64_t extents[kMaxAxes] = {};  // From the innermost axis outwards.
  int64_t strides[kMaxAxes] = {};

  // Adds an axis outside the others, merged with the last if it continues it.
  void push(int64_t extent, int64_t stride) {
    if (extent == 1) return;
    if (rank > 0 && stride == extents[rank - 1] * strides[rank - 1]) {
      extents[rank - 1] *= extent;
    } else {
      extents[rank] = extent;
      strides[rank++] = stride;
    }
  }

  int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= extents[axis];
    return product;
  }

  // Divides only where there is more than one axis.
  TEMPER_INLINE int64_t offset(int64_t index) const {
    int64_t sum = 0;
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis + 1 >= rank) return sum + index * strides[axis];
      sum += index % extents[axis] * strides[axis];
      index /= extents[axis];
    }
    return sum;
  }
};

}  // namespace temper
