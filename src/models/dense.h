#pragma once

// The matrices that adapters can change. Each row of a step has one gain for every rank of every adapter. A layer is
// handed all of those as `gains`, F32 [rows, Model::gain_columns], which is absent when no row uses an adapter.

#include <string>
#include <vector>

#include "ops/linear.h"
#include "ops/plan.h"

namespace temper {

// Projections of one input, which are one Linear.
struct Dense {
  struct Part {
    std::string name;  // As adapters know it: "blk.0.attn_q.weight".
    Weight weight;
    Weight bias;  // Optional.
    // The factors of every adapter that changes it, side by side along the rank. Null if there is none.
    Weight down;
    Weight up;
  };

  std::vector<Part> parts;
  int64_t first_gain = 0;  // The column of `gains` where the parts' ranks start.

  int64_t outputs(size_t part) const { return parts[part].weight->shape[0]; }
  // Gives `op` its projections, and adds it to the plan.
  Value record(Plan& plan, Linear op, const Value& gains) const;
};

struct Embedding {
  Weight table;  // [vocabulary, width]
  // An adapter's first factor is a second, narrow table, [vocabulary, rank]. Null if there is none.
  Weight narrow_table;
  Dense widening;  // Applies the gains and the second factor: its weight is zero, and its `down` the identity.

  Value record(Plan& plan, const Value& tokens, const Value& gains) const;
};

}  // namespace temper
