#include "backends/cuda/storage.h"

#include <algorithm>

#include "backends/cuda/attention/rope_store.h"
#include "backends/cuda/experts/experts.h"
#include "backends/cuda/latent/expanded.h"
#include "backends/cuda/rows/norm.h"
#include "ops/attention.h"
#include "ops/delta_net.h"
#include "ops/experts.h"
#include "ops/gate.h"
#include "ops/latent.h"
#include "ops/linear.h"
#include "ops/rope_store.h"
#include "ops/scatter.h"

namespace temper::cuda {
namespace {

constexpr int64_t kMaxPostedRows = 8;

bool suits_posts(const Plan& plan) {
  const auto is_wide = [](const Op& op) { return op.is<Linear>() && op.as<Linear>().x.rows() > kMaxPostedRows; };
  return plan.row_kind() == RowKind::Decode && std::ranges::any_of(plan.ops(), &Op::is<Linear>) &&
         std::ranges::none_of(plan.ops(), is_wide);
}

// The operands that an operator's kernels accept as f16. Those that they read would be rounded to f16 in any case.
std::vector<Value> half_operands(const Op& op) {
  if (op.is<Norm>()) return {op.as<Norm>().out};
  if (op.is<Linear>()) return {op.as<Linear>().x, op.as<Linear>().out};
  if (op.is<ExpertsUp>()) return {op.as<ExpertsUp>().x, op.as<ExpertsUp>().out};
  if (op.is<ExpertsDown>()) return {op.as<ExpertsDown>().x};
  if (op.is<DeltaNet>()) return {op.as<DeltaNet>().x, op.as<DeltaNet>().out};
  if (op.is<Gate>()) return {op.as<Gate>().x, op.as<Gate>().input, op.as<Gate>().out};
  if (op.is<Attention>()) return {op.as<Attention>().queries, op.as<Attention>().gates, op.as<Attention>().out};
  if (op.is<Scatter>()) return {op.as<Scatter>().x};
  if (op.is<HeadLinear>()) return {op.as<HeadLinear>().x, op.as<HeadLinear>().out};
  if (op.is<LatentStore>()) {
    const auto& store = op.as<LatentStore>();
    return {store.queries, store.entries, store.out};
  }
  if (op.is<RopeStore>()) {
    const auto& rope = op.as<RopeStore>();
    return {rope.queries, rope.keys, rope.values, rope.out};
  }
  return {};
}

std::vector<bool> choose_half_tensors(const Plan& plan) {
  std::vector<int> float_uses(plan.tensors().size());
  for (const Op& op : plan.ops()) {
    const Operands operands = op.operands();
    for (const auto* values : {&operands.reads, &operands.writes}) {
      for (const Value& value : *values) {
        if (value) ++float_uses[value.tensor];
      }
    }
    for (const Value& value : half_operands(op)) {
      if (value) --float_uses[value.tensor];
    }
    if (is_routed_norm(plan, op)) --float_uses[op.as<Norm>().out.tensor];  // Its Route does not read it.
  }
  // A product that ends the plan is a direct call's result, which may be beyond the range of f16.
  if (!plan.ops().empty() && plan.ops().back().is<Linear>()) ++float_uses[plan.ops().back().as<Linear>().out.tensor];
  std::vector<bool> is_half(float_uses.size());
  for (size_t i = 0; i < is_half.size(); ++i) {
    const PlanTensor& tensor = plan.tensors()[i];
    is_half[i] = tensor.storage == Storage::Scratch && tensor.dtype == DType::F32 && float_uses[i] == 0;
  }
  return is_half;
}

// For one row, it is cheaper for every block of a Linear to normalise the row than to wait for another launch.
bool can_fold(const Op& first, const Op& second) {
  if (!first.is_decode() || !first.is<Norm>() || !second.is<Linear>()) return false;
  const auto& norm = first.as<Norm>();
  const Value& x = second.as<Linear>().x;
  return norm.x.rows() == 1 && is_vectorized(norm) && x.tensor == norm.out.tensor && x.shape == norm.out.shape;
}

}  // namespace

StoragePlan::StoragePlan(const Plan& plan) : is_posted_(suits_posts(plan)), is_half_(choose_half_tensors(plan)) {
  std::vector<Lifetime> lifetimes = scratch_lifetimes(plan);
  const auto keep_inputs = [&](const Op& op, int until) {
    for (const Value& input : op.operands().reads) {
      if (input) lifetimes[input.tensor].last_op = std::max(lifetimes[input.tensor].last_op, until);
    }
  };
  for (int index = 1; index < std::ssize(plan.ops()); ++index) {
    const Op& op = plan.ops()[index - 1];
    if (can_expand(plan, op)) keep_inputs(op, index + 1);
    const Value* unwritten = nullptr;
    if (can_fold(op, plan.ops()[index])) {
      const auto& norm = op.as<Norm>();
      if (!is_half(norm.out) || lifetimes[norm.out.tensor].last_op != index) continue;
      folded_norms_[norm.out.tensor] = &norm;
      unwritten = &norm.out;
    } else if (can_fold_rope(plan, op) && is_in_half_vectors(op.as<RopeStore>().queries) &&
               is_in_half_vectors(op.as<RopeStore>().keys) && is_in_half_vectors(op.as<RopeStore>().values)) {
      unwritten = &op.as<RopeStore>().out;
    } else if (!is_routed_norm(plan, op)) {
      continue;
    }
    folded_.insert(&op);
    keep_inputs(op, index);
    if (unwritten != nullptr) lifetimes[unwritten->tensor].bytes = 0;
  }
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    if (is_half_[i]) lifetimes[i].bytes /= 2;
    if (is_posted_) lifetimes[i].last_op = static_cast<int>(plan.ops().size());
  }
  layout_ = lay_out_scratch(lifetimes);
}

bool StoragePlan::is_in_half_vectors(const Value& value) const {
  return is_half(value) && (value.offset | value.row_stride | value.columns()) % 8 == 0;
}

const Norm* StoragePlan::folded_norm(const Value& value) const {
  const auto found = folded_norms_.find(value.tensor);
  return found == folded_norms_.end() ? nullptr : found->second;
}

}  // namespace temper::cuda
