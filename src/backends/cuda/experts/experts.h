#pragma once

// What the rest of the back end knows of mixtures of experts.

#include "backends/cuda/builder.h"

namespace temper::cuda {

void add_route(Kernels& kernels, const Gpu& gpu);
void add_experts(Kernels& kernels, const Gpu& gpu);

// Routing decode rows is all latency, so its kernel also does the Norm before it: it writes the norm's output for
// others, and keeps to itself the f32 that it needs. `op` is one of the plan's own.
bool is_routed_norm(const Plan& plan, const Op& op);

}  // namespace temper::cuda
