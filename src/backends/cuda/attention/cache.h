#pragma once

#include "backends/cuda/attention/params.h"
#include "backends/cuda/builder.h"
#include "ops/kv_cache.h"

namespace temper::cuda {

static_assert(kSlabPositions == kPageTokens);

HeadSizes padded_sizes(const KvCache& cache);  // Of a latent cache, its own.
DType kernel_type(const KvCache& cache);       // What for_kernel_type() takes.
// Of one page in shared memory, where heads have their padded sizes.
int stage_bytes(const KvCache& cache);

// Throws Unsupported, with the types and head sizes that CUDA does take.
Slabs slabs_of(Builder& builder, const Value& keys_or_values);
Slabs latent_slabs(Builder& builder, const KvCache& cache);

// For a block of `warps`.
Staging staging_of(Builder& builder, const KvCache& cache, int warps);

}  // namespace temper::cuda
