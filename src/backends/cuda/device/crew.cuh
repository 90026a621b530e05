#pragma once

// How blocks that run at the same time wait for one another, and how some of a block's warps meet.

#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

// Adds one to a counter that wraps round to zero at `total`. Whoever then sees the count sees this block's writes
// from before its last meeting.
TEMPER_DEVICE_INLINE void count_in(unsigned* counter, unsigned total) {
  asm volatile("red.release.gpu.inc.u32 [%0], %1;" ::"l"(counter), "r"(total - 1) : "memory");
}

// A whole warp waits.
TEMPER_DEVICE_INLINE void wait_for_count(const unsigned* counter, unsigned count) {
  for (unsigned seen = 0; __any_sync(kAllLanes, seen < count);) {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  }
}

// A block's first `threads` threads, whole warps, which meet at a barrier of their own while the others go on.
template <int kBarrier>
struct Crew {
  TEMPER_DEVICE_INLINE void sync() const { asm volatile("bar.sync %0, %1;" ::"n"(kBarrier), "r"(threads) : "memory"); }

  TEMPER_DEVICE_INLINE bool any(bool mine) const {
    int result;
    asm volatile(
        "{ .reg .pred mine, any; setp.ne.b32 mine, %3, 0; bar.red.or.pred any, %1, %2, mine; selp.b32 %0, 1, 0, any; }"
        : "=r"(result)
        : "n"(kBarrier), "r"(threads), "r"(int{mine})
        : "memory");
    return result != 0;
  }

  // By way of a float for each warp, which must not be used again before the crew's next meeting.
  TEMPER_DEVICE_INLINE float sum(float value, float* of_warp) const {
    value = warp_reduce(value, Sum{});
    if (lane_index() == 0) of_warp[threadIdx.x / kWarpLanes] = value;
    sync();
    return warp_reduce(lane_index() < threads / kWarpLanes ? of_warp[lane_index()] : 0, Sum{});
  }

  // Counts this block in at `arrivals`, and tells the last of `blocks` to come that the others' writes are visible to
  // loads that bypass L1. The counter is left at zero for the next launch.
  TEMPER_DEVICE_INLINE bool is_last_to_arrive(unsigned* arrivals, int blocks) const {
    sync();
    unsigned before = blocks;
    if (threadIdx.x == 0) {
      asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(arrivals), "r"(blocks - 1) : "memory");
    }
    return any(before == blocks - 1);
  }

  int threads;
};

TEMPER_DEVICE_INLINE Crew<0> whole_block() { return {static_cast<int>(blockDim.x)}; }

}  // namespace temper::cuda
