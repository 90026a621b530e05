#pragma once

// A warp applies the routing rule to one row. Expert 32i + lane is a lane's i-th, and stays in its registers.

#include "backends/cuda/device/reduce.cuh"
#include "backends/cuda/experts/route_params.h"

namespace temper::cuda {

// Keys as integers in the same order, which one instruction reduces across a warp. Every key is above 0.
TEMPER_DEVICE_INLINE uint32_t ordered(float key) {
  const uint32_t bits = __float_as_uint(fmaxf(key, -kInfinity));
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

// A bit for each group that may be picked from. A lane ranks a group.
TEMPER_DEVICE_INLINE uint32_t eligible_groups(const Picking& p, const float* keys) {
  const int size = p.experts / p.groups;
  float best = -kInfinity;
  float second = -kInfinity;
#pragma unroll 4
  for (int i = 0; i < (lane_index() < p.groups ? size : 0); ++i) {
    const float key = fmaxf(keys[lane_index() * size + i], -kInfinity);
    second = fmaxf(second, fminf(best, key));
    best = fmaxf(best, key);
  }
  const uint32_t rank = ordered(p.best_two ? best + second : best);
  int above = 0;
#pragma unroll 1
  for (int group = 0; group < p.groups; ++group) {
    const uint32_t other = __shfl_sync(kAllLanes, rank, group);
    above += other > rank || (other == rank && group < lane_index());
  }
  return __ballot_sync(kAllLanes, above < p.used_groups);
}

// `values` are the logits, with minus infinity past the last expert.
template <int kOwn>
TEMPER_DEVICE_INLINE void pick_experts(const Picking& p, int64_t row, float (&values)[kOwn], float* shared) {
  const auto expert = [](int i) { return i * kWarpLanes + lane_index(); };
  float* scores = shared;
  float* biased = shared + p.experts;

  float highest = -kInfinity;
  float sum = 0;
#pragma unroll
  for (const float logit : values) highest = fmaxf(highest, logit);
  highest = warp_reduce(highest, Max{});
#pragma unroll
  for (float& value : values) sum += value = expf(p.sigmoid ? -value : value - highest);
  sum = warp_reduce(sum, Sum{});

  uint32_t keys[kOwn] = {};
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    if (expert(i) >= p.experts) continue;
    const float score = scores[expert(i)] = __fdividef(p.sigmoid ? 1 : values[i], p.sigmoid ? 1 + values[i] : sum);
    keys[i] = ordered(biased[expert(i)] = score + (p.bias == nullptr ? 0 : p.bias[expert(i)]));
  }
  __syncwarp();
  if (p.used_groups < p.groups) {
    const uint32_t eligible = eligible_groups(p, biased);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (expert(i) < p.experts && (eligible >> expert(i) / (p.experts / p.groups) & 1) == 0) keys[i] = 0;
    }
  }

  unsigned own_pick = 0;  // Lane n keeps slot n.
#pragma unroll 1
  for (int slot = 0; slot < p.used; ++slot) {
    uint32_t best = 0;
#pragma unroll
    for (const uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(kAllLanes, best);
    unsigned pick = ~0U;
#pragma unroll
    for (int i = kOwn - 1; i >= 0; --i) pick = keys[i] == best ? expert(i) : pick;
    pick = __reduce_min_sync(kAllLanes, pick);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) keys[i] = expert(i) == pick ? 0 : keys[i];
    if (lane_index() == slot) own_pick = pick;
  }

  const bool has_slot = lane_index() < p.used;
  if (has_slot) p.picks[row * p.used + lane_index()] = static_cast<int32_t>(own_pick);
  const float score = has_slot ? scores[own_pick] : 0;
  const float divisor = p.normalize ? warp_reduce(score, Sum{}) + 1e-20F : 1;
  if (has_slot) p.weights[row * p.used + lane_index()] = __fdividef(score, divisor) * p.scale;
}

template <int kOwn, class Load>
TEMPER_DEVICE_INLINE void load_and_pick(const Picking& p, int64_t row, float* shared, Load load) {
  float logits[kOwn];
  load(logits, kOwn);
  pick_experts(p, row, logits, shared);
}

// load(logits, count) gives the calling lane its first `count` logits.
template <class Load>
TEMPER_DEVICE_INLINE void route(const Picking& p, int64_t row, float* shared, Load load) {
  if (p.experts <= 4 * kWarpLanes) return load_and_pick<4>(p, row, shared, load);
  if (p.experts <= 8 * kWarpLanes) return load_and_pick<8>(p, row, shared, load);
  load_and_pick<32>(p, row, shared, load);
}

}  // namespace temper::cuda
