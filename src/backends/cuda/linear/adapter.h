#pragma once

// A Linear's adapter as two f16 matrices over all of its projections' ranks, rounded up to a multiple of 8.

#include "backends/cuda/builder.h"
#include "backends/cuda/weights/tile_shape.h"
#include "ops/linear.h"

namespace temper::cuda {

// Zero without an adapter.
int64_t padded_rank(const Linear& linear);

// Every projection's down matrix, stacked.
PackedMatrix packed_down(Builder& builder, const Linear& linear);

// For some neighbouring projections: each one's up matrix at its own rows and ranks, and zeros elsewhere. It has no
// columns if none of them is adapted.
PackedMatrix packed_up(Builder& builder, const Linear& linear, std::span<const Projection> group, WeightLayout layout);

}  // namespace temper::cuda
