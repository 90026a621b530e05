#pragma once

// The gated delta net: a mixer whose memory of a sequence is one matrix a head, however long the sequence is.

#include "ops/delta_state.h"
#include "ops/op.h"

namespace temper {

void validate_delta_shape(const DeltaShape& shape);

// Everything between a gated delta net's projections. For each row and value head, with S its matrix:
//   q, k, v = silu(sum over t of taps[t] * x[position - 3 + t]), where x is zero before position 0
//   q, k    = themselves over sqrt(sum of squares + kDeltaLengthEpsilon)
//   decay   = exp(rate * softplus(alpha + step_bias))
//   u       = sigmoid(beta) * (v - decay * S^T k), the correction
//   S       = decay * S + k u^T
//   out     = rms_norm(S^T q / sqrt(key_dim)) * gain * silu(z)
// A logged update must leave S with the same bits whenever it is applied. Padding rows of `out` are unspecified.
struct DeltaNet {
  TEMPER_OPERATOR("delta_net");

  DeltaShape shape;
  // F32 [rows, shape.columns()]: all heads' queries, then keys, values, z, beta and alpha.
  Value x;
  Value taps;       // F32 [kConvTaps, channels]
  Value rate;       // F32 [value_heads], not positive.
  Value step_bias;  // F32 [value_heads]
  Value gain;       // F32 [value_dim]
  float epsilon = 1e-6F;
  // I32 [capacity, 7]: a StateSpan each. Used entries come first, and their rows follow one another from row 0.
  Value sequences;
  int64_t max_sequence_rows = 0;  // Bounds every row_count.
  bool logged = false;            // Set for decode rows. Otherwise the matrices move to the end of the rows.
  Value states;                   // Bound, F32 [slots, shape.state_floats()]
  Value out;                      // F32 [rows, value_heads * value_dim]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {x.rows(), shape.values()}; }
};

}  // namespace temper
