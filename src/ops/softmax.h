#pragma once

#include "ops/op.h"

namespace temper {

// softmax(x * scale + mask) along the last axis, computed in f32. A row that is all minus infinity gives zeros (minus
// infinity with `log`); one that holds NaN or plus infinity gives NaN throughout.
struct Softmax {
  TEMPER_OPERATOR("softmax");

  Value x;  // F32, F16 or BF16 [..., width]
  float scale = 1;
  Value mask;        // F32, F16 or BF16 [mask_rows, width], optional. Row r of x takes its row r % mask_rows.
  bool log = false;  // Gives the logarithms.
  Value out;         // The type and shape of x.

  DType out_dtype() const { return x.dtype; }
  Shape out_shape() const { return x.shape; }
};

}  // namespace temper
