#pragma once

#include "ops/axis_map.h"
#include "ops/op.h"

namespace temper {

// Matrix i of the result is the product of the matrices that start at a.offset(i) and b.offset(i).
struct MatmulLayout {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  AxisMap a;
  AxisMap b;
};

// a b^T for each matrix of a batch, summed in f32, with both operands read where they lie. Leading axes broadcast as
// in NumPy. Where just one operand is F32, a back end may round it to the other's type. Constant and quantized
// matrices belong in Linear.
struct Matmul {
  TEMPER_OPERATOR("matmul");

  Value a;                    // F32, F16 or BF16 [..., m, k]
  Value b;                    // F32, F16 or BF16 [..., n, k]
  Value out;                  // F32, F16 or BF16 [..., m, n]; F32 unless given.
  bool b_by_columns = false;  // Each matrix of b lies transposed, as [k, n]. Few kernels take that.

  // Where one b serves the whole batch, the batch is folded into m.
  MatmulLayout layout() const;
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const;
};

}  // namespace temper
