#pragma once

#include "ops/op.h"

namespace temper {

// out[indices[i]] = x[i]: keeps some rows for a later step. The other rows of `out` stay as they were.
struct Scatter {
  TEMPER_OPERATOR("scatter");

  Value x;        // F32 [rows, width]
  Value indices;  // I32 [rows]: distinct rows of `out`, or -1 for a row that is not kept.
  Value out;      // Bound, F32 [entries, width]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return out ? out.shape : x.shape; }
};

}  // namespace temper
