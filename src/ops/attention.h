#pragma once

#include <cstdint>

#include "ops/kv_cache.h"
#include "ops/op.h"

namespace temper {

// One sequence's part of a ragged batch, as it lies in device memory. Its rows are its last `row_count` positions.
struct SequenceSpan {
  int32_t first_row;
  int32_t row_count;   // Zero for an unused entry.
  int32_t kv_length;   // Positions in the cache, this step's included.
  int32_t first_page;  // Where its pages start in RaggedBatch::pages.
};

// Used entries come first, and their rows follow one another from row 0. Rows after the last are padding.
struct RaggedBatch {
  Value sequences;                // I32 [capacity, 4]: a SequenceSpan each.
  Value pages;                    // I32 [entries]: each sequence's pages in order, back to back from entry 0.
  int64_t max_sequence_rows = 0;  // Bounds every row_count.
  int64_t max_kv_length = 0;      // Bounds every kv_length. Kernels are chosen for it.
};

// Attention over the paged cache, causal unless there is a mask. Query head h reads KV head h / (heads / kv_heads).
// A query that sees no key gives zeros. Padding rows of `out` are unspecified.
struct Attention {
  TEMPER_OPERATOR("attention");

  Value queries;  // F32 [rows, heads * key_dim]
  KvCache cache;
  RaggedBatch batch;
  float scale = 1;
  int32_t window = 0;  // A query sees only this many latest positions, its own included. 0 for all.
  float softcap = 0;   // Scaled scores become softcap * tanh(score / softcap). 0 for none.
  Value sinks;         // F32 [heads], optional: one more score in each softmax, which has no value.
  // F32 [rows, at least max_kv_length], strided, optional: is added to a row's scaled and capped scores, by position.
  // It alone says which of its sequence's keys a row sees: minus infinity hides one. There can then be no window.
  Value mask;
  // F32 [rows, heads * 2 * value_dim], strided, optional: a head's result is multiplied by the sigmoid of the second
  // half of that head here. See RopeStore::gated.
  Value gates;
  Value out;  // F32 [rows, heads * value_dim]

  int heads() const { return static_cast<int>(queries.columns() / cache.key_dim()); }
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {queries.rows(), int64_t{heads()} * cache.value_dim()}; }
};

}  // namespace temper
