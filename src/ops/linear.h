#pragma once

#include <optional>
#include <vector>

#include "ops/op.h"

namespace temper {

// A LoRA adapter's two factors: constant weights, each F32, F16 or BF16. Several adapters lie along the rank.
struct LowRank {
  Value down;  // [rank, inputs]
  Value up;    // [outputs, rank]
};

// x W^T + ((x down^T) * gains) up^T + bias
struct Projection {
  Value weight;  // A weight of any format, [outputs, inputs].
  Value bias;    // F32 [outputs], optional.
  std::optional<LowRank> low_rank;

  int64_t rank() const { return low_rank ? low_rank->down.rows() : 0; }
};

// Multiplies one input by one or more constant matrices, which may differ in format. Their results lie side by side
// in `out`, so that query, key and value take one launch. Back ends may round `x` to 8 or 16 bits.
struct Linear {
  TEMPER_OPERATOR("linear");

  Value x;  // F32 [rows, inputs]
  std::vector<Projection> projections;
  // F32 [rows, rank()], strided: a gain for each rank of each projection, in order. Absent if rank() is 0. A decode
  // row whose gains are all zero has the bits that it would have with no low-rank part.
  Value rank_gains;
  bool gated = false;  // Two projections of equal size give silu(first) * second.
  Value residual;      // F32 [rows, outputs], optional: added last.
  Value out;           // F32 [rows, outputs]

  int64_t outputs() const;
  int64_t rank() const;  // Of all projections together.
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {x.rows(), outputs()}; }
};

}  // namespace temper
