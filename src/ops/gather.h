#pragma once

#include "ops/op.h"

namespace temper {

// out[i] = table[indices[i]]: the embedding lookup, and the choice of the rows whose logits are wanted.
struct Gather {
  TEMPER_OPERATOR("gather");

  Value table;    // [entries, width]: a weight of any format, or F32 activations.
  Value indices;  // I32 [rows], each within the table.
  Value out;      // F32 [rows, width]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {indices.shape.elements(), table.columns()}; }
};

}  // namespace temper
