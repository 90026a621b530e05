#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ops/value.h"

namespace temper {

constexpr int kPageTokens = 64;

// One layer's paged cache. A page holds kPageTokens consecutive positions of one sequence, and is a contiguous run of
// bytes whose inner order belongs to the back end. Cells past a sequence's length may hold anything, NaN included.
struct KvCache {
  Value keys;    // Bound, [pages, kv_heads, kPageTokens, key_dim]
  Value values;  // Bound, [pages, kv_heads, kPageTokens, value_dim]. May be a view of `keys`: see ops/latent.h.

  int64_t pages() const { return keys.shape[0]; }
  int kv_heads() const { return static_cast<int>(keys.shape[1]); }
  int key_dim() const { return static_cast<int>(keys.columns()); }
  int value_dim() const { return static_cast<int>(values.columns()); }
  bool is_latent() const { return values.tensor == keys.tensor; }
  // What one position takes, over all heads.
  int64_t position_bytes() const;
  // The row of `keys` and `values` that holds a slot's head, where pages are row-major.
  int64_t row_of(int64_t slot, int kv_head) const {
    return (slot / kPageTokens * kv_heads() + kv_head) * kPageTokens + slot % kPageTokens;
  }

  void validate(std::string_view op) const;
  std::string traits() const;  // "Q8_0/Q4_0 128/128"
};

}  // namespace temper
