#pragma once

#include "backends/cuda/attention/params.h"
#include "backends/cuda/builder.h"
#include "ops/rope_store.h"

namespace temper::cuda {

RopeStoreParams rope_store_params(Builder& builder, const RopeStore& rope);

// Whether `op`, which is one of the plan's, is a RopeStore that the Attention after it computes. With one row a
// sequence that is little work, and less than a launch costs.
bool is_folded_rope(const Plan& plan, const Op& op);

// Whether no operator before this RopeStore writes its cache.
bool is_first_writer(const Plan& plan, const Op& op);

}  // namespace temper::cuda
