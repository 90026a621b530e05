#pragma once

#include "backends/cuda/attention/params.h"
#include "backends/cuda/builder.h"
#include "ops/rope_store.h"

namespace temper::cuda {

RopeStoreParams rope_store_params(Builder& builder, const RopeStore& rope);

// Whether `op`, which is one of the plan's, is a RopeStore that the Attention after it could compute, given its inputs
// as f16. With one row a sequence that costs less than a launch; with four it costs more.
bool can_fold_rope(const Plan& plan, const Op& op);

// Whether no operator before this RopeStore touches its cache.
bool is_first_user(const Plan& plan, const Op& op);

}  // namespace temper::cuda
