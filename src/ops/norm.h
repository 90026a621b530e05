#pragma once

#include "ops/op.h"

namespace temper {

enum class NormKind {
  Rms,    // x / sqrt(mean(x^2) + epsilon)
  Layer,  // The same, after subtracting the row's mean.
};

// out = normalised(x) * gain + bias, row by row.
struct Norm {
  TEMPER_OPERATOR("norm");

  Value x;     // F32 [rows, width], strided.
  Value gain;  // F32 [width]
  Value bias;  // F32 [width], optional.
  float epsilon = 1e-6F;
  NormKind kind = NormKind::Rms;
  Value out;  // F32 [rows, width]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return x.shape; }
};

}  // namespace temper
