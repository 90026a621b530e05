#pragma once

// Within a page each KV head has a contiguous part. Its keys lie as panels of positions, like the rows of a weight,
// and its values row by row. A latent cache is read as both, and lies row by row.

#include "backends/cpu/builder.h"
#include "dispatch/registry.h"
#include "ops/kv_cache.h"
#include "quant/codec.h"

namespace temper::cpu {

inline void require_supported(const KvCache& cache) {
  if (cache.key_dim() % 16 != 0 || cache.value_dim() % 16 != 0) {
    throw Unsupported(fmt::format("cpu has no attention for heads of {}/{}; their sizes must be multiples of 16",
                                  cache.key_dim(), cache.value_dim()));
  }
}

// The keys or the values of a cache.
struct CacheHalf {
  CacheHalf(Builder& builder, const Value& half)
      : start(builder.ref<std::byte>(half)),
        dtype(half.dtype),
        dim(static_cast<int>(half.columns())),
        row_bytes(size_bytes(dtype, half.row_stride)),
        page_bytes(half.shape[1] * kPageTokens * row_bytes) {}

  std::byte* part(int64_t page, int kv_head) const {
    return start.at(page * page_bytes + kv_head * kPageTokens * row_bytes);
  }

  HeadCache head(int kv_head) const { return {part(0, kv_head), page_bytes, dtype, dim}; }

  // Encodes one head as a row of this type.
  void narrow(const Kernels& kernels, const float* elements, std::byte* row) const {
    if (dtype == DType::F16) {
      kernels.narrow_to_f16(elements, dim, row);
    } else {
      encode(dtype, {elements, static_cast<size_t>(dim)}, row);
    }
  }

  Ref<std::byte> start;
  DType dtype;
  int dim;
  int64_t row_bytes;
  int64_t page_bytes;
};

}  // namespace temper::cpu
