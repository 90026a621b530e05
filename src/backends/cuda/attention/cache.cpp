#include "backends/cuda/attention/cache.h"

#include "backends/cuda/latent/params.h"

namespace temper::cuda {

HeadSizes padded_sizes(const KvCache& cache) {
  return cache.is_latent() ? HeadSizes{kEntrySize, kLatentSize} : padded_sizes(cache.key_dim(), cache.value_dim());
}

int stage_bytes(const KvCache& cache) {
  const HeadSizes padded = padded_sizes(cache);
  return cache_type(cache.keys.dtype).slab_bytes(padded.key) +
         (cache.is_latent() ? 0 : cache_type(cache.values.dtype).slab_bytes(padded.value));
}

DType kernel_type(const KvCache& cache) {
  const HeadSizes padded = padded_sizes(cache);
  if (cache.is_latent() || cache.keys.dtype != cache.values.dtype || padded.key != padded.value) return kAnyCacheType;
  return for_kernel_type(cache.keys.dtype, [](auto type) { return type(); });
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
          .slab_bytes = cache_type(dtype).slab_bytes(static_cast<int>(size)),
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
          .slab_bytes = cache_type(dtype).slab_bytes(kEntrySize),
          .kv_heads = 1};
}

Staging staging_of(Builder& builder, const KvCache& cache, int warps) {
  Staging staging{};
  const auto add_slab = [&](const Slabs& slabs, int padded, int copiers) {
    const auto add_run = [&](int source, int target, int bytes) {
      staging.runs[staging.run_count++] = {slabs.data + source, slabs.slab_bytes, staging.stage_bytes + target, bytes};
    };
    const CacheType type = cache_type(slabs.dtype);
    if (const int size = slabs.head_size; size == padded) {
      const int share = slabs.slab_bytes / copiers;
      for (int start = 0; start < slabs.slab_bytes; start += share) add_run(start, start, share);
    } else {
      staging.has_gaps = true;
      add_run(0, 0, type.scales_at(size));
      if (!type.is_float()) add_run(type.scales_at(size), type.scales_at(padded), 4 * size);
      if (type.has_offset) add_run(type.offsets_at(size), type.offsets_at(padded), 4 * size);
      if (type.bits == 5) add_run(type.fifths_at(size), type.fifths_at(padded), 8 * size);
    }
    staging.stage_bytes += type.slab_bytes(padded);
  };

  // Hopper's copy engine needs no help. Elsewhere the warps do the copying themselves.
  const int slabs = cache.is_latent() ? 1 : 2;
  const int copiers = builder.gpu().hopper ? 1 : warps / slabs;
  const HeadSizes padded = padded_sizes(cache);
  add_slab(cache.is_latent() ? latent_slabs(builder, cache) : slabs_of(builder, cache.keys), padded.key, copiers);
  if (cache.is_latent()) return staging;
  staging.values_at = staging.stage_bytes;
  add_slab(slabs_of(builder, cache.values), padded.value, copiers);
  return staging;
}

}  // namespace temper::cuda
