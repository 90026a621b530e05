#pragma once

#include "backends/cuda/kernel.h"

namespace temper::cuda {

// A RoutingRule, and where its results go.
struct Picking {
  const float* bias;  // May be null.
  int32_t* picks;
  float* weights;
  int experts;
  int used;
  int groups;
  int used_groups;
  float scale;
  bool sigmoid;
  bool best_two;
  bool normalize;
};

// The shared memory of a warp that picks.
constexpr int picking_floats(int experts) { return 2 * ((experts + 3) / 4 * 4); }

constexpr int kLogitsThreads = 256;
constexpr int kLogitsTile = 32;  // Rows, and experts.
constexpr int kLogitsDepth = 128;
constexpr int kLogitsSharedBytes = 2 * 2 * kLogitsTile * (kLogitsDepth + 4) * 4;

// Grid: tiles of rows, by tiles of experts.
struct LogitsParams {
  const float* x;
  const float* router;
  float* logits;  // [row][expert]
  int rows;
  int experts;
  int width;
};

Kernel<LogitsParams> logits_kernel();

constexpr int kPickWarps = 4;

// Grid: rows over kPickWarps.
struct PickParams {
  const float* logits;
  int rows;
  Picking picking;
};

Kernel<PickParams> pick_kernel();

}  // namespace temper::cuda
