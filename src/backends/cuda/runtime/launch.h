#pragma once

#include <functional>

#include "backends/cuda/kernel.h"
#include "backends/cuda/runtime/gpu.h"

namespace temper::cuda {

// What a kernel's own __shared__ variables take beside Grid::shared_bytes, which is aligned to this.
constexpr int kStaticSharedBytes = 1024;
int static_shared_bytes(const void* kernel);

constexpr int64_t kMaxGridYZ = 65535;  // Blocks along either.

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster_blocks = 1;  // Neighbours along x that run together and share memory. Up to 16, on Hopper only.
  // Loads on their way to registers wait in L1, which most kernels give up for shared memory. The same for every
  // launch of a kernel.
  bool keeps_l1 = false;
};

inline dim3 blocks(int64_t x, int64_t y = 1, int64_t z = 1) {
  return {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

enum class Start {
  AfterPrevious,
  // On Hopper the kernel may start while the one before it runs. A thread must call wait_for_inputs() before it
  // touches anything that a plan's operators write, and at least one thread must call it.
  Early,
};

void launch_untyped(const Gpu& gpu, const void* kernel, const Grid& grid, const void* params, Start start);

template <class Params>
void launch(const Gpu& gpu, Kernel<Params> kernel, const Grid& grid, const Params& params,
            Start start = Start::AfterPrevious) {
  launch_untyped(gpu, reinterpret_cast<const void*>(kernel), grid, &params, start);
}

// The seconds that the device spends on the work which `enqueue` puts in the stream.
double time_on_device(const Gpu& gpu, const std::function<void()>& enqueue);

}  // namespace temper::cuda
