#pragma once

#include "backends/cuda/linear/params.h"
#include "backends/cuda/rows/norm_params.h"
#include "core/dtype.h"

namespace temper::cuda {

constexpr int kStreamTeams = 4;  // Of kStrands warps.
constexpr int kStreamWarps = kStreamTeams * kStrands;
constexpr int kStreamWorkers = kStreamWarps * kWarpLanes;
constexpr int kStreamThreads = kStreamWorkers + kStreamTeams * kWarpLanes;  // One more warp feeds each team.
constexpr int kMaxStreamJobs = 10;
constexpr int kStreamWorkOffset = 1024;  // Shared memory: the rings' slots, a job's x and sums, the rings.

// Divides numbers below 1,024 by one of at most 1,024, in two instructions.
struct SmallDivisor {
  static constexpr SmallDivisor of(unsigned divisor) { return {(1U << 20) / divisor + 1}; }
  constexpr unsigned divide(unsigned value) const { return value * reciprocal >> 20; }

  unsigned reciprocal;
};

// One product, and the run of the launch's blocks that computes it: shares of its row tiles, by parts, by passes.
// Without weights it is a norm, of one row a block, into the epilogue's `out`.
struct StreamJob {
  Product product;
  NormInput norm;  // If it has an `x`, that row, normalised, is the one token.
  Gains gains;     // If it has data, this is an adapter's down projection.
  DType dtype;
  int tile_bytes;
  int tile_columns;
  Spans spans;

  int first_block;
  int blocks;
  int shares;
  int share_tiles;
  int batch_tiles;  // Row tiles whose sums are gathered together: at most a pair of rows of a token for each worker.
  int first_token;
  int pass_tokens;
  int stages_in_flight;  // For each team.

  SmallDivisor by_shares;
  SmallDivisor by_parts;
  SmallDivisor by_batch_pairs;

  int x_stride_bytes;
  int sums_offset;
  int sums_stride_bytes;  // A token's: [line][strand][pair of rows], the adapter's terms, and a gap that staggers
                          // banks.

  // What the launch's count of finished shares must reach before the inputs, or the adapter's hidden values, are there.
  unsigned inputs_ready;
  unsigned hidden_ready;

  // If there are several parts:
  float2* partials;  // [span, and then the adapter's term][token][pair of rows]
  unsigned* arrivals;
};

struct StreamParams {
  unsigned* finished;  // Zero between launches.
  unsigned shares;     // Of all jobs.
  int ring_offset;
  int ring_bytes;  // Of one team.
  int job_count;
  StreamJob jobs[kMaxStreamJobs];
};

// For up to 8, 16 or 32 tokens a pass.
template <int kTokenTiles>
Kernel<StreamParams> stream_kernel();

}  // namespace temper::cuda
