#pragma once

// The online softmax of some scores, and how lanes, warps and blocks merge theirs.

#include <cfloat>

#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/device/group.cuh"
#include "backends/cuda/softmax/params.h"

namespace temper::cuda {

constexpr float kLog2E = 1.4426950408889634F;

// Results under 2^-126 are zero, which saves three instructions of __expf's five.
TEMPER_DEVICE_INLINE float flushed_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TEMPER_DEVICE_INLINE float flushed_exp(float x) { return flushed_exp2(x * kLog2E); }

// `largest` is finite even if all scores are masked, so no step takes infinity from itself.
struct alignas(8) State {
  float largest = -FLT_MAX;
  float total = 0;  // Of exp(score - largest).

  TEMPER_DEVICE_INLINE void raise_to(float larger) { *this = {larger, total * flushed_exp(largest - larger)}; }

  TEMPER_DEVICE_INLINE void add(State other) {
    raise_to(fmaxf(largest, other.largest));
    other.raise_to(largest);
    total += other.total;
  }

  // Over each aligned group of `lanes` lanes.
  TEMPER_DEVICE_INLINE State merged_in_warp(int lanes = kWarpLanes) const {
    State all = *this;
    all.raise_to(partial_warp_reduce(largest, lanes, Max{}));
    all.total = partial_warp_reduce(all.total, lanes, Sum{});
    return all;
  }

  // With one barrier, so each call in a kernel has its own `kCall`.
  template <int kCall>
  TEMPER_DEVICE_INLINE State merged_in_block() const {
    __shared__ float2 of_warp[kWarpLanes];
    const State warp = merged_in_warp();
    if (lane_index() == 0) of_warp[threadIdx.x / kWarpLanes] = {warp.largest, warp.total};
    __syncthreads();
    const float2 one = of_warp[lane_index()];
    return (lane_index() < blockDim.x / kWarpLanes ? State{one.x, one.y} : State{}).merged_in_warp();
  }

  // Never zero: where `largest` is 0, `total` is at least 1.
  TEMPER_DEVICE_INLINE uint64_t bits() const {
    return uint64_t{__float_as_uint(largest)} << 32 | __float_as_uint(total);
  }
  static TEMPER_DEVICE_INLINE State from(uint64_t bits) { return {__uint_as_float(bits >> 32), __uint_as_float(bits)}; }
};

// The blocks of a row trade their states through L2. A state is one word, so it needs no fence: it is its own flag.
class RowExchange {
 public:
  TEMPER_DEVICE_INLINE RowExchange(const SoftmaxParams& p, int64_t row)
      : states_(p.states + row * p.slices), departures_(p.departures + row), slices_(p.slices) {}

  TEMPER_DEVICE_INLINE void publish(int slice, State state) const {
    if (threadIdx.x == 0) states_[slice] = state.bits();
  }

  TEMPER_DEVICE_INLINE State await() const {
    State merged;
    for (int slice = threadIdx.x; slice < slices_; slice += blockDim.x) {
      uint64_t bits = 0;
      while (bits == 0) bits = states_[slice];
      merged.add(State::from(bits));
    }
    return merged.merged_in_block<1>();
  }

  // The last block to be done with the states clears them for the next launch. The block's stores go between the two
  // calls, and hide the counter's round trip.
  TEMPER_DEVICE_INLINE void depart() {
    if (threadIdx.x == 0) departed_ = atomicInc(departures_, slices_ - 1) + 1;
  }
  TEMPER_DEVICE_INLINE void clear_if_last() const {
    if (departed_ != slices_) return;
    for (int slice = 0; slice < slices_; ++slice) states_[slice] = 0;
  }

 private:
  volatile uint64_t* states_;
  unsigned* departures_;
  int slices_;
  unsigned departed_ = 0;
};

template <int kRun>
TEMPER_DEVICE_INLINE void add_mask(float* scores, const SoftmaxParams& p, int64_t index) {
  visit_float(p.mask_dtype, [&](auto type) {
    const auto mask = load_run<decltype(type), kRun>(p.mask, index);
#pragma unroll
    for (int i = 0; i < kRun; ++i) scores[i] += mask[i];
  });
}

}  // namespace temper::cuda
