#pragma once

// Kernels that do nothing but read, copy or multiply, as fast as the device can.

#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kProbeThreads = 256;
constexpr int kProbeBlockBytes = kProbeThreads * 4 * 16;
// One round of the multiply probe, in one block.
constexpr double kProbeRoundFlops = 2.0 * 16 * 128 * 64 * kProbeThreads / kWarpLanes;

struct ProbeParams {
  const std::byte* source;
  std::byte* target;
  int rounds;
};

// A block takes kProbeBlockBytes.
Kernel<ProbeParams> read_probe();
Kernel<ProbeParams> copy_probe();
Kernel<ProbeParams> multiply_probe();

}  // namespace temper::cuda
