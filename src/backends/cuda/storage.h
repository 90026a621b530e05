#pragma once

#include <map>
#include <set>
#include <vector>

#include "dispatch/scratch.h"
#include "ops/norm.h"
#include "ops/plan.h"

namespace temper::cuda {

// How a plan's scratch tensors are held on a CUDA device: where, in which type, and whether at all.
class StoragePlan {
 public:
  explicit StoragePlan(const Plan& plan);

  // A step of a few rows spends much of its time on waits, which posts.h shortens. Its tensors then share no memory.
  bool is_posted() const { return is_posted_; }
  std::span<const int64_t> scratch_offsets() const { return layout_.offsets; }
  int64_t scratch_bytes() const { return layout_.bytes; }
  int64_t scratch_offset(const Value& value) const { return layout_.offsets[value.tensor]; }
  bool is_half(const Value& value) const { return is_half_[value.tensor]; }
  bool is_in_half_vectors(const Value& value) const;  // Every row is whole, aligned runs of 16 bytes.

  // The norm that would have written `value`, if its one reader is to compute it instead.
  const Norm* folded_norm(const Value& value) const;
  // Whether the operator after this one computes it.
  bool is_folded(const Op& op) const { return folded_.contains(&op); }

 private:
  bool is_posted_;
  std::vector<bool> is_half_;
  std::set<const Op*> folded_;
  std::map<int32_t, const Norm*> folded_norms_;
  ScratchLayout layout_;
};

}  // namespace temper::cuda
