#pragma once

#include "backends/cuda/attention/params.h"
#include "backends/cuda/builder.h"
#include "ops/kv_cache.h"

namespace temper::cuda {

static_assert(kSlabPositions == kPageTokens);

int padded_head_size(const KvCache& cache);
int slab_bytes(const Value& keys_or_values);

// Throws Unsupported, with the types and head sizes that CUDA does take.
Slabs slabs_of(Builder& builder, const Value& keys_or_values);
Slabs latent_slabs(Builder& builder, const KvCache& cache);

}  // namespace temper::cuda
