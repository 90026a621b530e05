#pragma once

#include "backends/cuda/kernel.h"
#include "core/dtype.h"
#include "ops/axis_map.h"

namespace temper::cuda {

constexpr int kReduceThreads = 256;
// For each thread, whose loads have this many elements.
constexpr int reduce_loads_in_flight(int64_t run) { return run == 1 ? 8 : 4; }

// Grid: tiles of results by splits of their elements. Offsets are those of ReduceLayout.
struct ReduceParams {
  const void* x;
  void* out;
  void* partials;      // 8 bytes for each split and result.
  unsigned* arrivals;  // One for each tile.
  AxisMap kept;
  AxisMap reduced;
  int64_t results;
  int64_t length;
  int64_t split_length;  // A whole number of vectors.
  int lanes;             // Threads along the innermost axis.
  float factor;          // Of a sum; or of the elements, where the greatest is sought: -1 finds the least.
  bool gives_index;
};

struct ReduceVariant {
  DType dtype;
  bool sums;
  bool contiguous;
  bool vectorized;
};

Kernel<ReduceParams> reduce_kernel(const ReduceVariant& variant);

}  // namespace temper::cuda
