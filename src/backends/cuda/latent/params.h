#pragma once

#include "backends/cuda/attention/params.h"

namespace temper::cuda {

// The one shape of entry that these kernels are built for, which every published model with latent attention has.
constexpr int kLatentSize = 512;
constexpr int kSharedKeySize = 64;
constexpr int kEntrySize = kLatentSize + kSharedKeySize;

constexpr int kLatentStoreThreads = kEntrySize;

// Grid: rows, by one block for the entry and any number that share the row's queries.
struct LatentStoreParams {
  Activations queries;
  Activations entries;
  Activations out;
  const float* gain;  // May be null.
  const float* frequencies;
  const int32_t* positions;
  const int32_t* slots;
  Slabs slabs;
  int heads;
  int head_size;
  float epsilon;
  float magnitude;
  bool adjacent_pairs;
};

Kernel<LatentStoreParams> latent_store_kernel();

constexpr int kHeadLinearWarps = 4;
constexpr int kHeadLinearTile = 16;
constexpr int kHeadLinearInputStep = 32;
constexpr int kHeadLinearMaxInputs = 512;

// Grid: runs of rows, by groups of kHeadLinearWarps tiles of a row's outputs.
struct HeadLinearParams {
  Activations x;  // f16
  Activations out;
  const uint16_t* weights;  // f16 [heads][outputs][inputs]
  int64_t rows;
  int block_rows;  // A multiple of 8.
  int heads;
  int outputs;
  int inputs;
  int kept;
};

Kernel<HeadLinearParams> head_linear_kernel(int inputs);

constexpr int kLatentWarps = 8;
constexpr int kLatentMaxStages = 2;

// What a block's warps pass one another for each page. Rows are padded against bank conflicts.
template <int kQueries>
struct alignas(128) LatentExchange {
  float scores[2][kQueries][kSlabPositions + 8];   // Over each half of an entry.
  uint16_t weights[kQueries][kSlabPositions + 8];  // f16
  float factors[kQueries];                         // Bring what a query has gathered to its new maximum.
  float2 stats[kQueries];                          // After the last page.
};

// It lies before the stages.
constexpr int latent_exchange_bytes(int queries) {
  return queries == 16 ? sizeof(LatentExchange<16>) : sizeof(LatentExchange<32>);
}

// Grid: blocks of 16 or 32 queries, by splits, by sequences. Several splits need merge_splits_kernel().
Kernel<VectorParams> latent_attention_kernel(int queries);

}  // namespace temper::cuda
