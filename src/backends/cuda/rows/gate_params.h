#pragma once

#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kGateThreads = 256;

// Grid: rows.
struct GateParams {
  Activations x;
  Activations input;
  Activations out;
  const float* weight;
  int width;
  int inputs;
};

Kernel<GateParams> gate_kernel(bool half_input);

}  // namespace temper::cuda
