#pragma once

// A thread's place in its block, and a kernel's place in its stream.

#include <cuda_fp16.h>

#include "backends/cuda/kernel.h"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define TEMPER_HOPPER 1
#else
#define TEMPER_HOPPER 0
#endif

#define TEMPER_DEVICE_INLINE __device__ __forceinline__

namespace temper::cuda {

constexpr unsigned kAllLanes = 0xFFFFFFFFU;
constexpr float kInfinity = __builtin_huge_valf();

TEMPER_DEVICE_INLINE int lane_index() { return static_cast<int>(threadIdx.x % kWarpLanes); }

// The shuffle tells the compiler that the result is the same across the warp.
TEMPER_DEVICE_INLINE int warp_index() { return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpLanes), 0); }

TEMPER_DEVICE_INLINE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

TEMPER_DEVICE_INLINE std::byte* dynamic_shared_memory() {
  extern __shared__ __align__(1024) std::byte dynamic_shared[];
  return dynamic_shared;
}

// Lets the next kernel start, up to its own wait_for_inputs(), once every block of this one has said so.
TEMPER_DEVICE_INLINE void let_next_kernel_start() {
#if TEMPER_HOPPER
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the kernel before this one has ended and its writes are visible. Pointers to what it wrote must not
// be __restrict__ or read with __ldg, which would let the compiler move the loads above this.
TEMPER_DEVICE_INLINE void wait_for_inputs() {
#if TEMPER_HOPPER
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For a block that finds no work. One block of a kernel must wait, or the next kernel could overtake the previous.
TEMPER_DEVICE_INLINE void leave_idle() {
  if (blockIdx.x + blockIdx.y + blockIdx.z == 0) wait_for_inputs();
}

}  // namespace temper::cuda
