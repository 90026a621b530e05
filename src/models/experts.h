#pragma once

// The feed-forward layer of a mixture of experts.

#include "models/layers.h"
#include "ops/route.h"

namespace temper {

struct ExpertSizes {
  int count = 0;
  int hidden = 0;  // Of each routed expert.
  RoutingRule rule;
  bool gated_shared = false;  // There is a shared expert, and each row takes a share of it: see BlockLoader::swiglu.
};

// Reads the expert_* keys. `defaults` is the architecture's rule, for what a file leaves unsaid. Groups are ranked by
// their best expert under softmax, and by their best two under sigmoid.
ExpertSizes read_expert_sizes(Loader& loader, const RoutingRule& defaults);

// The weighted sum of the SwiGLU experts that the router picks. Where the block has them, it also applies the
// selection bias (exp_probs_b) and adds the shared experts (ffn_*_shexp), which are one SwiGLU that every row takes.
std::shared_ptr<const FeedForward> load_experts(const BlockLoader& block, const ExpertSizes& sizes);

}  // namespace temper
