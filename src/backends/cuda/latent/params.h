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

// What lies before the stages of latent attention, in shared memory.
template <int kQueries>
struct alignas(128) LatentShared {
  QueryPlanes<kQueries, kEntrySize> queries;
  uint4 weights[kQueries / 8][kSlabPositions];  // f16, for one page: each key's, for eight queries.
  float largest[kQueries][4];                   // Exponent, in each quarter of the page.
  float factors[kQueries];                      // Bring what a query has gathered to its new pivot.
};

constexpr int latent_shared_bytes(int queries) { return queries / 16 * sizeof(LatentShared<16>); }

// A query's values, four sums of weights, its pivot, and padding against bank conflicts.
constexpr int kLatentResultFloats = kLatentSize + 12;

// Blocks take 16 queries or, with wgmma, 32 or 64.
Kernel<SplitParams> latent_attention_kernel(int queries, bool wgmma);

constexpr int kExpandedSize = 128;  // Of a head's value, and of its key before the shared one.

// Grid: shares of a sequence's pages, by the keys and then the values of each head, by sequences.
struct LatentExpandParams {
  AttentionParams attention;  // Its keys, sequences, pages and stages.
  Staging staging;
  const uint16_t* key_weights;    // f16 [heads][kLatentSize][kExpandedSize]
  const uint16_t* value_weights;  // f16 [heads][kExpandedSize][kLatentSize]
  // f16. A page's results go to the page that is numbered as its entry in the page table.
  Slabs keys;
  Slabs values;
};

Kernel<LatentExpandParams> expand_latents_kernel();

}  // namespace temper::cuda
