#pragma once

// What launchers and kernels share. Kernel files include no more of the host's headers than this.

#include <cstddef>
#include <cstdint>

namespace temper::cuda {

constexpr int kWarpLanes = 32;

// What memory holds until a value is posted there (posts.h). As f32 or as two f16 it is a NaN that no arithmetic gives.
constexpr uint32_t kBlank = ~0U;

// How often a reader looks for a posted value before it waits for the kernel before its own to end. With none, the
// value need not have been posted.
using Patience = unsigned;
constexpr Patience kEndlessPatience = ~0U;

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
