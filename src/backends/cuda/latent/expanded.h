#pragma once

// Latent attention in its expanded form. A plan always records the absorbed one: HeadLinear, Attention, HeadLinear. For
// many rows it is less work to project every cached latent to each head's key and value, once, and to attend to those.

#include <map>
#include <vector>

#include "backends/cuda/builder.h"
#include "ops/attention.h"

namespace temper::cuda {

constexpr int64_t kMaxExpandedBytes = 512 << 20;

// Whether `op`, which is one of the plan's, is the first of three that could be computed so.
bool can_expand(const Plan& plan, const Op& op);

// The places in one plan where the cost models expect that to be faster.
class Expansions {
 public:
  // Adds to the plan the tensors that they need, whose memory comes from `arena`.
  Expansions(const Gpu& gpu, Plan& plan, SharedArena& arena);

  // Returns whether `op` is part of one, and so needs no kernel of its own. The first part records the whole.
  bool record(Builder& builder, const Op& op, const Kernels& kernels, Selector& selector) const;

 private:
  // By first operator: attention for a few heads at a time, which bounds the memory of their keys and values.
  std::map<const Op*, std::vector<Attention>> passes_;
};

}  // namespace temper::cuda
