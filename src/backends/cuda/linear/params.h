#pragma once

// The arguments and shared-memory layouts of the matmul kernels. In all of them the weights are the tensor cores'
// left operand, so a "row" is an output and a "token" is a column.

#include <cuda.h>
#include <vector_types.h>

#include "backends/cuda/kernel.h"
#include "backends/cuda/linear/spans.h"
#include "backends/cuda/weights/tile_shape.h"

namespace temper::cuda {

// What becomes of the sums of a pair of rows. Pairs are aligned in every operand.
struct Epilogue {
  Activations out;
  const float* bias;      // By packed row. May be null.
  const float* residual;  // Laid out as `out`. May be null, and is when `gated`.
  bool gated;             // A pair gives one output, silu(even) * odd.
};

// An adapter's term: a product over a few more columns.
struct LowRankTerm {
  PackedMatrix up;     // f16 tiles, with the weights' rows.
  Activations hidden;  // f16, [tokens, ranks]
  int ranks;           // A multiple of 8. Zero where there is no adapter.
  int odd_rank;        // The column of `hidden` that the odd rows of `up` start at, a multiple of 8.
};

struct Product {
  PackedMatrix weights;
  Activations x;  // f16, [tokens, columns rounded up to 8]
  int tokens;
  LowRankTerm low_rank;
  Epilogue epilogue;
};

// What each token's sums are multiplied by on their way to LowRankTerm::hidden. Zero past `columns`.
struct Gains {
  const float* data;
  int64_t row_stride;
  int columns;
};

constexpr int kWgmmaThreads = 384;
constexpr int kWgmmaConsumerWarps = 8;
constexpr int kWgmmaMaxStages = 8;

// Grid: at most one block a multiprocessor. Shared memory: x stages, weight stages, barriers.
struct WgmmaParams {
  CUtensorMap x_map;
  CUtensorMap hidden_map;
  Product product;
  int x_stages;
  int weight_stages;
  bool waits_for_weights;  // The previous kernel expanded them.
  Spans spans;

  // If there are several parts, each block has one of them for one output block, and:
  float2* partials;  // As in StreamJob.
  unsigned* arrivals;
};

constexpr int kTiledThreads = 256;
constexpr int kTiledRowTiles = 16;
constexpr int kTiledTokens = 128;
constexpr int kTiledStageBytes = (kTiledRowTiles * kTileRows + kTiledTokens) * kChunkColumns * 2;

// For f16 tiles. Grid: blocks of tokens, by blocks of rows.
Kernel<Product> tiled_kernel(int stages);

constexpr int kCombineThreads = 256;

// The general ending, for what an Epilogue cannot do. Grid: tokens, by any number.
struct CombineParams {
  const float* sums;
  const float* gate;  // If not null, the sums are multiplied by its silu. Laid out as they are.
  int64_t sums_stride;
  Gains gains;            // If it has data.
  const float* residual;  // Laid out as `out`. May be null.
  Activations out;
  int columns;
};

Kernel<CombineParams> combine_kernel();

}  // namespace temper::cuda
