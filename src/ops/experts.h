#pragma once

// The two products of a mixture of experts. Route gives each row `used` picks, and each pick meets its own expert's
// matrix. As in Linear, back ends may round `x` to 8 or 16 bits.

#include <vector>

#include "ops/op.h"

namespace temper {

// An expert's matrix has a multiple of this many rows and columns, so that no back end's tile spans two experts.
constexpr int kExpertSizeStep = 16;

// A constant matrix for each expert, in any one format. They lie in order in slabs of [experts, outputs, inputs], all
// of one shape: a GGUF file has one slab, and a Hugging Face folder one an expert.
struct ExpertMatrices {
  std::vector<Value> slabs;

  DType dtype() const { return slabs.at(0).dtype; }
  int64_t count() const { return std::ssize(slabs) * slabs.at(0).shape[0]; }
  int64_t outputs() const { return slabs.at(0).shape[1]; }
  int64_t inputs() const { return slabs.at(0).shape[2]; }

  std::vector<double> row(const ReferenceMemory& memory, int64_t expert, int64_t output) const;
};

// out[row, slot] = silu(gate[e] x[row]) * (up[e] x[row]), where e = picks[row, slot]
struct ExpertsUp {
  TEMPER_OPERATOR("experts_up");

  Value x;              // F32 [rows, inputs]
  Value picks;          // I32 [rows, used], each the index of an expert.
  ExpertMatrices gate;  // May differ from `up` in format.
  ExpertMatrices up;
  Value out;  // F32 [rows, used, outputs]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {picks.rows(), picks.columns(), up.outputs()}; }
};

// out[row] = sum of weights[row, slot] * (down[e] x[row, slot]), in the order of the slots, + residual[row]
struct ExpertsDown {
  TEMPER_OPERATOR("experts_down");

  Value x;        // F32 [rows, used, inputs]
  Value picks;    // I32 [rows, used]
  Value weights;  // F32 [rows, used]
  ExpertMatrices down;
  Value residual;  // F32 [rows, outputs], optional.
  Value out;       // F32 [rows, outputs]

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {picks.rows(), down.outputs()}; }
};

// How many distinct experts `picks` names on average, if rows choose evenly and independently.
double expected_experts(const Value& picks, int64_t experts);

}  // namespace temper
