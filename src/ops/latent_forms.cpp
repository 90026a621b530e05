#include "ops/latent_forms.h"

#include <algorithm>

#include "ops/attention.h"
#include "ops/latent.h"

namespace temper {

double flops_saved_by_expanding(const Plan& plan, const Op& op) {
  const std::span<const Op> ops = plan.ops().subspan(&op - plan.ops().data());
  if (ops.size() < 3 || !op.is<HeadLinear>() || !ops[1].is<Attention>() || !ops[2].is<HeadLinear>()) return 0;
  const auto& keys = op.as<HeadLinear>();
  const auto& attention = ops[1].as<Attention>();
  const auto& values = ops[2].as<HeadLinear>();
  if (!attention.cache.is_latent()) return 0;

  // The same two projections go to every cached position, and not to every row.
  const double projections = keys.cost().flops + values.cost().flops;
  const double positions_a_row =
      static_cast<double>(attention.batch.max_kv_length) / static_cast<double>(attention.batch.max_sequence_rows);
  const double narrowing = static_cast<double>(keys.inputs() + keys.kept() + values.outputs()) /
                           (attention.cache.key_dim() + attention.cache.value_dim());
  return std::max(0.0, attention.cost().flops * (1 - narrowing) - projections * (positions_a_row - 1));
}

}  // namespace temper
