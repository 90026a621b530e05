#include "models/dense.h"

#include "ops/gather.h"

namespace temper {

Value Dense::record(Plan& plan, Linear op, const Value& gains) const {
  for (const Part& part : parts) {
    op.projections.push_back({.weight = plan.weight(part.weight), .bias = plan.weight(part.bias)});
    if (gains && part.down)
      op.projections.back().low_rank = {.down = plan.weight(part.down), .up = plan.weight(part.up)};
  }
  if (op.rank() > 0) op.rank_gains = gains.slice_columns(first_gain, op.rank());
  return plan.add(std::move(op));
}

Value Embedding::record(Plan& plan, const Value& tokens, const Value& gains) const {
  const Value x = plan.add(Gather{.table = plan.weight(table), .indices = tokens});
  if (!gains || !narrow_table) return x;
  const Value narrow = plan.add(Gather{.table = plan.weight(narrow_table), .indices = tokens});
  return widening.record(plan, {.x = narrow, .residual = x}, gains);
}

}  // namespace temper
