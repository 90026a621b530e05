#pragma once

// The part of the kernel table that serves DeltaNet. ops/delta_net.h has the equations.

#include <cstdint>

namespace temper::cpu {

constexpr int kDeltaTaps = 4;

// out = silu(sum of taps * inputs), over a multiple of 16 channels.
struct ConvolveArgs {
  const float* inputs[kDeltaTaps];  // Null for a position before the first.
  const float* taps;                // [kDeltaTaps][channels]
  float* out;
  int channels;
};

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

// Takes one head's matrix through some logged updates, and then through some rows.
struct RecurArgs {
  float* matrix;  // Left as it is after the first `settled` updates if there is a `copy`, and else after the rows.
  float* copy;    // Workspace of the matrix's size, or null.
  int key_dim;
  int value_dim;
  const DeltaUpdate* updates;
  int settled;
  int update_count;
  const DeltaRow* rows;
  int row_count;
};

struct DeltaKernels {
  void (*convolve)(const ConvolveArgs&);
  void (*recur)(const RecurArgs&);
  // x *= scale / sqrt(sum of squares + epsilon)
  void (*rescale)(float* x, int count, float scale, float epsilon);
  // x *= gain * silu(z)
  void (*gate)(float* x, const float* gain, const float* z, int count);
  float (*inner_product)(const float* left, const float* right, int64_t count);
};

}  // namespace temper::cpu
