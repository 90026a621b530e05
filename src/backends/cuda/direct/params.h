#pragma once

#include "backends/cuda/attention/slab.h"
#include "backends/cuda/kernel.h"
#include "dispatch/copy_layout.h"

namespace temper::cuda {

constexpr int kStridedThreads = 256;
constexpr int kStridedRun = 8;  // Elements that a thread moves at once, where they are aligned neighbours.
constexpr int kTransposedTile = 64;

// The types are floats. I32 goes as F32, whose bits are kept.
struct StridedCopyParams {
  const void* source;
  void* target;
  DType source_dtype;
  DType target_dtype;
  CopyLayout layout;
  int64_t count;  // Of threads that have work.
};

// Grid: a thread for each element, or if `vectorized` for each kStridedRun of them.
Kernel<StridedCopyParams> strided_copy_kernel(bool vectorized);
// Grid: tiles of the first two axes, then the other axes, all in x.
Kernel<StridedCopyParams> transposing_copy_kernel();

// Grid: pages times KV heads, by keys and values.
struct PagingParams {
  struct Half {
    const void* source;
    DType dtype;
    bool vectorized;
    int64_t strides[4];  // Of sequences, heads, positions and elements.
    Slabs slabs;         // F16
  };

  Half halves[2];
  int positions;
  int pages;  // Of one sequence.
};

Kernel<PagingParams> paging_kernel();

}  // namespace temper::cuda
