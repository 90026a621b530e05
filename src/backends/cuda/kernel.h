#pragma once

// What launchers and kernels share. Kernel files include no more of the host's headers than this.

#include <cstddef>
#include <cstdint>

namespace temper::cuda {

constexpr int kWarpLanes = 32;

// Every kernel takes one struct.
template <class Params>
using Kernel = void (*)(Params);

// A matrix of activations. The plan calls it F32; where only tensor cores will read it, it is held as f16.
struct Activations {
  void* data = nullptr;
  int64_t row_stride = 0;  // In elements.
  bool is_half = false;
};

}  // namespace temper::cuda
