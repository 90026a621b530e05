#pragma once

#include <vector_types.h>

#include "backends/cuda/attention/slab.h"
#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kMaxHeadSize = 256;

// Attention kernels are built for heads of 64, 128 and 256, and pad the others.
constexpr int padded_head_size(int size) { return size <= 64 ? 64 : size <= 128 ? 128 : 256; }

constexpr int kRopeWarps = 8;

// Grid: rows, by any number of blocks that share a row's heads.
struct RopeStoreParams {
  Activations queries;
  Activations keys;
  Activations values;
  Activations out;
  const float* query_gain;  // May be null.
  const float* key_gain;    // May be null.
  const float* frequencies;
  const int32_t* positions;
  const int32_t* slots;
  Slabs key_slabs;
  Slabs value_slabs;
  int heads;
  int pairs;
  float epsilon;
  float magnitude;
  bool adjacent_pairs;
};

Kernel<RopeStoreParams> rope_store_kernel(int padded_size);

// ops/attention.h's SequenceSpan, as one load.
struct alignas(16) Sequence {
  int32_t first_row;
  int32_t row_count;
  int32_t kv_length;
  int32_t first_page;
};

// The queries of one KV head in one sequence are counted through rows, and within a row through that head's group.
// Tiles of them share every key that they read.
struct AttentionParams {
  Activations queries;  // f16
  Activations out;
  Slabs keys;
  Slabs values;
  const Sequence* sequences;
  const int32_t* pages;
  const float* sinks;  // May be null.
  int group;           // Query heads a KV head.
  int window;          // Positive.
  float cap_scale;     // If not zero, a score s becomes tanh(s * cap_scale).
  float log2_scale;    // Then it is multiplied by this, into the exponent of 2.
  int stages;
};

// A row's keys are cut into splits at fixed pages, whatever else is in the step. Splits lengthen with depth, so that a
// short context spreads over many blocks and a long one leaves few parts to merge.
TEMPER_INLINE constexpr int split_first_page(int split) {
  return split < 16 ? 4 * split : split < 40 ? 8 * (split - 8) : split < 88 ? 16 * (split - 24) : 32 * (split - 56);
}

TEMPER_INLINE constexpr int split_of_page(int page) {
  return page < 64 ? page / 4 : page < 256 ? page / 8 + 8 : page < 1024 ? page / 16 + 24 : page / 32 + 56;
}

// Splits merge in order within groups of this many, and then the groups in order. One group merges in the last of its
// blocks to finish; more would take that block too long, and get a launch of their own.
constexpr int kGroupSplits = 16;

constexpr int kQueryTile = 16;
constexpr int kVectorMaxWarps = 8;
constexpr int kVectorMaxStages = 8;

// Grid: KV heads times blocks of queries, by splits, by sequences.
struct VectorParams {
  AttentionParams attention;
  int splits;
  int key_warps;  // 4 or 1: the warps that share a tile of queries, and divide each page.
  // If there are several splits, by [row][head][split]:
  float* partial_values;
  float2* partial_stats;
  unsigned* arrivals;
};

// The floats that a warp hands on for one query: its values, its statistics, and padding against bank conflicts.
constexpr int vector_result_floats(int padded_size) { return padded_size + 8; }

Kernel<VectorParams> vector_attention_kernel(int padded_size);

constexpr int kMergeThreads = 256;

// Grid: KV heads times queries, by 1, by sequences.
Kernel<VectorParams> merge_splits_kernel();

constexpr int kFlashThreads = 384;
constexpr int kFlashQueries = 128;
constexpr int kFlashMaxStages = 4;
constexpr int flash_stage_pages(int padded_size) { return padded_size > 128 ? 1 : 2; }
constexpr int flash_stage_bytes(int padded_size) {
  return flash_stage_pages(padded_size) * 2 * kSlabPositions * padded_size * 2;
}

// Grid: KV heads times blocks of queries, by 1, by sequences.
Kernel<AttentionParams> wgmma_attention_kernel(int padded_size);

}  // namespace temper::cuda
