#pragma once

// The part of the kernel table that serves DeltaNet. ops/delta_net.h has the equations.

#include <cstdint>

namespace temper::cpu {

constexpr int kDeltaTaps = 4;
constexpr int kChunkRows = 8;  // The work within a chunk grows with its length, and that on the matrix hardly falls.

// out = silu(sum of taps * inputs), over a multiple of 16 channels.
struct ConvolveArgs {
  const float* inputs[kDeltaTaps];  // Null for a position before the first.
  const float* taps;                // [kDeltaTaps][channels]
  float* out;
  int channels;
};

// A decay below this counts as zero. Its products would be subnormal, and so very slow.
constexpr float kLeastDecay = 0x1p-60F;

// S = decay * S + key corrections^T
struct DeltaUpdate {
  const float* key;
  const float* corrections;
  float decay;
};

// One row of one head.
struct DeltaRow {
  const float* query;
  const float* key;
  const float* value;
  float beta;
  float decay;
  float* corrections;  // Written.
  float* read;         // Written: S^T query.
};

// One head's matrix, in an order of the kernels' own.
struct DeltaMatrix {
  float* cells;
  int key_dim;
  int value_dim;
};

// Takes a matrix through some logged updates, and then through some rows, one by one.
struct RecurArgs {
  DeltaMatrix matrix;  // Left as it is after the first `settled` updates.
  float* copy;         // Workspace of the matrix's size.
  const DeltaUpdate* updates;
  int settled;
  int update_count;
  const DeltaRow* rows;
  int row_count;  // If zero, all the updates are settled.
};

// The first rows of a chunk, or all of it. The matrix stands at its start, and moves only when it is whole. A row's
// results do not depend on how many are known or follow it.
struct ChunkArgs {
  DeltaMatrix matrix;
  const DeltaRow* rows;
  int known;  // These were computed before, and have only a key, a decay and corrections. At least one follows.
  int count;
  // Heads that the next chunk will touch, which are fetched meanwhile. They lie far apart.
  const float* const* ahead;
  int ahead_count;
};

struct DeltaKernels {
  void (*convolve)(const ConvolveArgs&);
  void (*recur)(const RecurArgs&);
  void (*solve_chunk)(const ChunkArgs&);
  // x *= scale / sqrt(sum of squares + epsilon)
  void (*rescale)(float* x, int count, float scale, float epsilon);
  // x *= gain * silu(z)
  void (*gate)(float* x, const float* gain, const float* z, int count);
  float (*inner_product)(const float* left, const float* right, int64_t count);
};

}  // namespace temper::cpu
