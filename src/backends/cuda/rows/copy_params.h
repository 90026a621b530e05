#pragma once

#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kCopyThreads = 256;

// Copies rows, converting them, and fills the rest of each target row with zeros. Grid: rows.
struct CopyRowsParams {
  Activations source;
  Activations target;
  const int32_t* indices;  // The source row of each target row. Null for the same row.
  int columns;
  const int32_t* target_rows;  // Where each row goes instead, or -1 for nowhere. Optional.
};

Kernel<CopyRowsParams> copy_rows_kernel();

}  // namespace temper::cuda
