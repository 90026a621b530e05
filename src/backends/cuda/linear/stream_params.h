#pragma once

#include <vector_types.h>

#include "backends/cuda/linear/params.h"
#include "backends/cuda/rows/norm_params.h"
#include "core/dtype.h"

namespace temper::cuda {

constexpr int kMaxStrands = 8;
constexpr int kStreamWarps = 16;
constexpr int kStreamThreads = kStreamWarps * kWarpLanes;
constexpr int kMaxStreamStages = 4;
constexpr int kMaxSegments = 4;
constexpr int kStreamRingsOffset = kStreamWarps * kMaxStreamStages * 8;  // Shared memory starts with the barriers.

// One product, and the run of the launch's blocks that computes it: shares of its row tiles, by parts, by passes.
struct StreamSegment {
  Product product;
  Gains gains;  // If it has data, this is an adapter's down projection, which the launch's other blocks wait for.
  DType dtype;
  int tile_bytes;
  int tile_columns;

  int end_block;
  int shares;
  int share_tiles;
  int strands;      // A power of two.
  int parts;        // A power of two, at most `strands`.
  int batch_tiles;  // Row tiles whose sums are gathered together: a power of two up to 64, and whole rounds.
  int stages;

  // In shared memory, after the rings.
  int sums_offset;
  int x_offset;
  int x_stride_bytes;

  // If there are several parts:
  float2* partials;  // [part, and then the adapter's term][token][pair of rows]
  unsigned* arrivals;
};

// The start of each share of the next launch's weights.
struct Lookahead {
  struct Shares {
    const std::byte* start;
    int64_t bytes;
    int64_t share_bytes;
    int wanted_bytes;  // Of each share. A multiple of 16 * kStreamWarps.
    int count;
  };

  Shares segments[kMaxSegments];
};

struct StreamParams {
  StreamSegment segments[kMaxSegments];
  NormInput norm;   // If it has an `x`, that row, normalised, is the one token.
  int pass_tokens;  // The most that a block takes.
  Lookahead lookahead;

  // If the first segment is a down projection:
  unsigned* hidden_counter;  // Its shares and passes that are finished, and then the blocks that have read them.
  int hidden_writers;
  int hidden_readers;
};

// For up to 8, 16 or 32 tokens a pass.
template <int kTokenTiles>
Kernel<StreamParams> stream_kernel();

}  // namespace temper::cuda
