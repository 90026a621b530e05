#include "backends/cuda/attention/cache.h"

#include <algorithm>

#include "backends/cuda/latent/params.h"

namespace temper::cuda {

int padded_head_size(const KvCache& cache) { return padded_head_size(std::max(cache.key_dim(), cache.value_dim())); }

int slab_bytes(const Value& keys_or_values) {
  return static_cast<int>(size_bytes(keys_or_values.dtype, kPageTokens * keys_or_values.columns()));
}

Slabs slabs_of(Builder& builder, const Value& keys_or_values) {
  const DType dtype = keys_or_values.dtype;
  const int64_t size = keys_or_values.columns();
  if (cache_type(dtype).bits == 0 || size % 8 != 0 || size > kMaxHeadSize) {
    throw Unsupported(
        fmt::format("CUDA has no {} cache for heads of {}; it takes F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1 and Q4_0, and "
                    "multiples of 8 up to {}",
                    name_of(dtype), size, kMaxHeadSize));
  }
  return {.data = builder.address<std::byte>(keys_or_values),
          .dtype = dtype,
          .head_size = static_cast<int>(size),
          .slab_bytes = slab_bytes(keys_or_values),
          .kv_heads = static_cast<int>(keys_or_values.shape[1])};
}

Slabs latent_slabs(Builder& builder, const KvCache& cache) {
  const DType dtype = cache.keys.dtype;
  if (cache_type(dtype).bits == 0 || cache.key_dim() != kEntrySize || cache.value_dim() != kLatentSize) {
    throw Unsupported(fmt::format(
        "CUDA has no {} latent cache of {}/{}; it takes F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1 and Q4_0, of {}/{}",
        name_of(dtype), cache.key_dim(), cache.value_dim(), kEntrySize, kLatentSize));
  }
  return {.data = builder.address<std::byte>(cache.keys),
          .dtype = dtype,
          .head_size = kEntrySize,
          .slab_bytes = slab_bytes(cache.keys),
          .kv_heads = 1};
}

}  // namespace temper::cuda
