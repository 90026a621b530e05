#pragma once

#include "backends/cuda/kernel.h"

namespace temper::cuda {

// The threads that share a decode row, whichever kernel normalises it.
constexpr int kDecodeNormThreads = 512;

struct NormInput {
  const float* x;
  const float* gain;
  const float* bias;  // May be null.
  int64_t row_stride;
  int width;
  float epsilon;
  bool subtract_mean;
  Patience patience = 0;  // For x.
};

// Grid: rows.
struct NormParams {
  NormInput input;
  Activations out;
};

Kernel<NormParams> norm_kernel(bool vectorized);

}  // namespace temper::cuda
