#pragma once

#include "backends/cuda/rows/norm_params.h"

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

// A warp that picks needs this much shared memory for each expert.
constexpr int kPickingBytes = 8;

constexpr int kRouteRowThreads = 256;
constexpr int kRouteRowExperts = kRouteRowThreads / kWarpLanes;

// Grid: rows times blocks of kRouteRowExperts. Shared memory: the row, then room to pick.
struct RouteRowParams {
  NormInput input;  // Without a gain, x is taken as it is.
  Activations normalized;
  const float* router;
  uint64_t* mailboxes;  // [row][expert], zero before and after.
  Picking picking;
};

Kernel<RouteRowParams> route_row_kernel();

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
