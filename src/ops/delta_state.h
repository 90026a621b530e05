#pragma once

// What a gated delta net keeps of a sequence between steps. Kernels include this, so it needs nothing of the host's.

#include <cstdint>

namespace temper {

constexpr int kConvTaps = 4;
constexpr int kDeltaDimStep = 16;  // Head sizes are multiples of this,
constexpr int kMaxDeltaDim = 128;  // up to this.
constexpr float kDeltaLengthEpsilon = 1e-6F;

constexpr int kLogRows = 16;  // The most rows of a sequence that can still be taken back.
constexpr int kHistoryRows = kLogRows + kConvTaps;

// One sequence's rows of a step and what to do with its state, as they lie in device memory.
//
// A slot's matrices stand at some position. The updates of the decode rows after that are not applied but logged, so
// that dropping rows takes no work: the next step applies only those that come before its own first row.
//   stored <= settled <= position, and position + row_count <= settled + kLogRows if the rows are logged.
// If `to` is not `from`, or the rows are not logged, `settled` is `position`. No other entry names slot `to`.
struct StateSpan {
  int32_t first_row;
  int32_t row_count;  // Zero for an unused entry.
  int32_t position;   // Of the first row.
  int32_t stored;     // Where the matrices in `from` stand. At 0 they are zero, whatever the slot holds.
  int32_t settled;    // Where those in `to` will stand, if the rows are logged.
  int32_t from;       // The slot that is read.
  int32_t to;         // The slot that is written.
};

// A slot is state_floats() floats, in three parts. The order within each part belongs to the back end.
//   matrices: [value_heads, key_dim, value_dim]
//   log:      [value_heads, kLogRows] updates: a key, its corrections, and the decay padded to 16 bytes
//   history:  [kHistoryRows, channels] inputs of the convolution
// The last two are rings, indexed by position.
struct DeltaShape {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  // Value head h reads key head h / (value_heads / key_heads), as in `transformers`, and not h % key_heads, as in GGUF.
  bool grouped = false;

  constexpr int key_head_of(int value_head) const {
    return grouped ? value_head / (value_heads / key_heads) : value_head % key_heads;
  }
  constexpr int keys() const { return key_heads * key_dim; }
  constexpr int values() const { return value_heads * value_dim; }
  constexpr int channels() const { return 2 * keys() + values(); }
  constexpr int columns() const { return channels() + values() + 2 * value_heads; }

  // In floats from the start of a slot.
  constexpr int matrix_offset(int head) const { return head * key_dim * value_dim; }
  constexpr int matrix_floats() const { return matrix_offset(value_heads); }
  constexpr int log_offset(int head, int position) const {
    return matrix_floats() + (head * kLogRows + position % kLogRows) * (key_dim + value_dim + 4);
  }
  constexpr int history_offset(int position) const {
    return log_offset(value_heads, 0) + position % kHistoryRows * channels();
  }
  constexpr int64_t state_floats() const { return history_offset(0) + kHistoryRows * channels(); }
};

}  // namespace temper
