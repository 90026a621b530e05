#pragma once

#include <vector>

#include "ops/op.h"

namespace temper {

// x W^T + bias
struct Projection {
  Value weight;  // A weight of any format, [outputs, inputs].
  Value bias;    // F32 [outputs], optional.
};

// Multiplies one input by one or more constant matrices, which may differ in format. Their results lie side by side
// in `out`, so that query, key and value take one launch. Back ends may round `x` to 8 or 16 bits.
struct Linear {
  TEMPER_OPERATOR("linear");

  Value x;  // F32 [rows, inputs]
  std::vector<Projection> projections;
  bool gated = false;  // Two projections of equal size give silu(first) * second.
  Value residual;      // F32 [rows, outputs], optional: added last.
  Value out;           // F32 [rows, outputs]

  int64_t outputs() const;
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {x.rows(), outputs()}; }
};

}  // namespace temper
