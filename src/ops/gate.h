#pragma once

#include "ops/op.h"

namespace temper {

// out[row] = x[row] * sigmoid(input[row] . weight): how much of a shared expert each row takes.
struct Gate {
  TEMPER_OPERATOR("gate");

  Value x;       // F32 [rows, width]
  Value input;   // F32 [rows, inputs]
  Value weight;  // F32 [inputs]
  Value out;     // F32 [rows, width]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return x.shape; }
};

}  // namespace temper
