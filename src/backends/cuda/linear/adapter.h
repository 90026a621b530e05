#pragma once

// A Linear's adapter as two f16 matrices over all of its projections' ranks, rounded up to a multiple of 8.

#include "backends/cuda/builder.h"
#include "backends/cuda/linear/params.h"
#include "ops/linear.h"

namespace temper::cuda {

// Zero without an adapter.
int64_t padded_rank(const Linear& linear);

// Every projection's down matrix, stacked.
PackedMatrix packed_down(Builder& builder, const Linear& linear);

// The term of some neighbouring projections, which is empty if none of them is adapted. Each one's up matrix lies at
// its own rows and ranks, with zeros elsewhere; but interleaved ones share their columns if they can.
LowRankTerm low_rank_term(Builder& builder, const Linear& linear, std::span<const Projection> group,
                          WeightLayout layout, const Activations& hidden);

}  // namespace temper::cuda
