#pragma once

#include "backends/cuda/experts/route_params.h"
#include "backends/cuda/linear/params.h"
#include "backends/cuda/rows/gate_params.h"
#include "backends/cuda/rows/norm_params.h"
#include "core/dtype.h"

namespace temper::cuda {

constexpr int kStreamTeams = 4;  // Of kStrands warps.
constexpr int kStreamWarps = kStreamTeams * kStrands;
constexpr int kStreamWorkers = kStreamWarps * kWarpLanes;
constexpr int kStreamThreads = kStreamWorkers + kStreamTeams * kWarpLanes;  // One more warp feeds each team.
constexpr int kStreamNormVectors = 2;  // Of four floats, that a worker keeps in registers.
constexpr int kMaxStreamJobs = 10;
constexpr int kStreamWorkOffset = 1024;  // Shared memory: the rings' slots, a job's x and sums, the rings.

// Divides numbers below 1,024 by one of at most 1,024, in two instructions.
struct SmallDivisor {
  static constexpr SmallDivisor of(unsigned divisor) { return {(1U << 20) / divisor + 1}; }
  constexpr unsigned divide(unsigned value) const { return value * reciprocal >> 20; }

  unsigned reciprocal;
};

enum class JobKind {
  Product,
  Norm,   // A block normalises a row into the epilogue's `out`.
  Route,  // Likewise, if the norm has a gain, and then experts/route_row.cuh.
  Gate,   // A block gates a row.
};

struct Router {
  const float* matrix;
  float* logits;  // Posts: [row][expert]
  Picking picking;
  int block_experts;
  int first_idle_block;  // Those from here have no earlier job in the launch.
};

// Makes a product one with the experts that each token picked. A pass has one token.
struct Picked {
  const int32_t* picks;
  // If null, the picks' matrices lie one above another. Otherwise they lie side by side, each with its own row of x,
  // and these multiply their sums.
  const float* weights;
  int used;
  int row_tiles;   // Of one expert.
  int spans;       // Likewise.
  unsigned ready;  // As StreamJob::inputs_ready.
  Patience picks_patience;
  Patience weights_patience;
};

// One operator's work for a run of the launch's blocks. Those of a product are shares of its row tiles, by parts, by
// passes.
struct StreamJob {
  JobKind kind = JobKind::Product;
  Product product;
  NormInput norm;  // If a product's has an `x`, that row, normalised, is the one token.
  Gains gains;     // If it has data, this is an adapter's down projection.
  Router router;
  GateParams gate;
  Picked experts;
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

  int x_stride_bytes;  // A token's row: its part of x, an adapter's hidden values, and a vector that staggers banks.
  int hidden_offset;   // In that row.
  int sums_offset;
  int sums_stride_bytes;  // A token's: [line][strand][pair of rows], the adapter's terms, and a gap that staggers
                          // banks.

  // What the launch's count of finished shares must reach before the inputs, or the adapter's hidden values, are there.
  unsigned inputs_ready;
  unsigned hidden_ready;
  // If so it waits for no count, and for no kernel but as its patience says: all that it writes are posts, and so is
  // all that earlier jobs of the launch wrote.
  bool is_free;
  Patience x_patience;
  Patience hidden_patience;
  Patience operand_patience;  // For the residual, or a down projection's gains.

  // If there are several parts:
  float2* partials;  // [span, and then the adapter's term][token][pair of rows]
  unsigned* arrivals;
};

struct StreamParams {
  unsigned* finished;  // Zero between launches.
  unsigned shares;     // Of all jobs, or zero if all are free and nobody counts.
  int ring_offset;
  int ring_bytes;  // Of one team.
  int job_count;
  StreamJob jobs[kMaxStreamJobs];
};

// How much of what jobs can ask for a launch does. Each takes in the one before.
enum class StreamScope {
  Solo,   // The step of one sequence: products have one token and one part, and compute their own plain norms.
  Usual,  // Every format is_usual().
  Any,
};

// What an instance of the kernel is built for. Each job of a narrow step waits for the one before, so code that a
// launch has no use for costs it time: it takes registers, every warp tests for it, and it scatters the code that does
// run, which the instruction cache then holds less well.
template <int kTiles, StreamScope kScope, bool kAdapters, bool kExperts>
struct StreamShape {
  static constexpr int kTokenTiles = kTiles;  // Of eight tokens, in a pass.
  static constexpr bool kIsSolo = kScope == StreamScope::Solo;
  static constexpr bool kHasAllFormats = kScope == StreamScope::Any;
  static constexpr bool kHasAdapters = kAdapters;
  static constexpr bool kHasExperts = kExperts;
  static constexpr bool kHasGates = kExperts || kTiles > 1;  // They belong to shared experts.
};

// For up to 8 tokens a pass.
template <bool kAdapters, bool kExperts>
Kernel<StreamParams> narrow_stream_kernel(StreamScope scope);
// For up to 16 or 32, with adapters and without picked experts.
Kernel<StreamParams> wide_stream_kernel(int token_tiles);

}  // namespace temper::cuda
