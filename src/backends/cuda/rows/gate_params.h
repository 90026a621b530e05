#pragma once

#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kGateThreads = 512;

// Grid: rows.
struct GateParams {
  Activations x;
  Activations input;
  Activations out;
  const float* weight;
  int width;
  int inputs;
  Patience x_patience;
  Patience input_patience;
};

Kernel<GateParams> gate_kernel();

}  // namespace temper::cuda
