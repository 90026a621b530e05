#pragma once

#include "ops/plan.h"

namespace temper {

// If `op`, which is one of the plan's, begins latent attention in its absorbed form (HeadLinear, Attention,
// HeadLinear): how many fewer operations the expanded form needs. Otherwise, or if that needs more, zero.
double flops_saved_by_expanding(const Plan& plan, const Op& op);

}  // namespace temper
