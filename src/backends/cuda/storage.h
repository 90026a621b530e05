#pragma once

#include <map>
#include <vector>

#include "dispatch/scratch.h"
#include "ops/norm.h"
#include "ops/plan.h"

namespace temper::cuda {

// How a plan's scratch tensors are held on a CUDA device: where, in which type, and whether at all.
class StoragePlan {
 public:
  explicit StoragePlan(const Plan& plan);

  int64_t scratch_bytes() const { return layout_.bytes; }
  int64_t scratch_offset(const Value& value) const { return layout_.offsets[value.tensor]; }
  bool is_half(const Value& value) const { return is_half_[value.tensor]; }

  // The norm that would have written `value`, if its one reader is to compute it instead.
  const Norm* folded_norm(const Value& value) const;
  bool is_folded(const Op& op) const { return op.is<Norm>() && folded_norm(op.as<Norm>().out) != nullptr; }

 private:
  std::vector<bool> is_half_;
  std::map<int32_t, const Norm*> folded_norms_;
  ScratchLayout layout_;
};

}  // namespace temper::cuda
