#pragma once

#include "backends/cuda/kernel.h"
#include "core/dtype.h"

namespace temper::cuda {

// How the blocks that hold a row's slices learn each other's sums.
enum class SoftmaxPhase {
  Whole,    // They wait for one another, so all of a row's blocks must fit on the GPU at once.
  Measure,  // One launch leaves the sums,
  Write,    // and a second reads the row again.
};

// Grid: a group of `lanes` threads for each slice of each row. With several slices a group is a block.
struct SoftmaxParams {
  const void* x;
  const void* mask;  // May be null.
  void* out;
  uint64_t* states;      // [rows, slices]. For Whole they are zero before and after. Null in a cluster.
  unsigned* departures;  // [rows], for Whole.
  int64_t rows;
  int64_t mask_rows;
  int64_t width;
  int lanes;
  int slices;
  int slice_width;
  int rows_ahead;  // A staged block asks L2 for its slice of the row this far on.
  float scale;
  DType mask_dtype;
  bool log;
  SoftmaxPhase phase;
};

// A thread holds `held` elements: 8, 16 or 32. Rows that are not whole 16-byte vectors have 4 or 16.
Kernel<SoftmaxParams> softmax_register_kernel(DType dtype, int held, bool vectorized);

// The phase is Whole. A row is whole 16-byte vectors, and so is each warp's equal share of a slice.
constexpr int kSoftmaxStagedMaxWarps = 16;
Kernel<SoftmaxParams> softmax_staged_kernel(DType dtype);

}  // namespace temper::cuda
