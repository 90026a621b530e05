#pragma once

// A warp applies the routing rule to one row, in shared memory. A lane owns every 32nd run of four experts. The code is
// short because it runs once on a multiprocessor, and fetching it takes longer than running it.

#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/post.cuh"
#include "backends/cuda/device/reduce.cuh"
#include "backends/cuda/experts/route_params.h"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float add_products(float4 a, float4 b, float sum) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Keys as integers, which one instruction reduces across a warp. NaN comes last, and every key is above 0.
TEMPER_DEVICE_INLINE uint32_t rank_of(float key) { return ordered(fmaxf(key, -kInfinity)); }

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
  const uint32_t rank = rank_of(p.best_two ? best + second : best);
  int above = 0;
#pragma unroll 1
  for (int group = 0; group < p.groups; ++group) {
    const uint32_t other = __shfl_sync(kAllLanes, rank, group);
    above += other > rank || (other == rank && group < lane_index());
  }
  return __ballot_sync(kAllLanes, above < p.used_groups);
}

// Calls visit(first expert) for the lane's runs.
template <class Visit>
TEMPER_DEVICE_INLINE void for_each_run(const Picking& p, Visit visit) {
#pragma unroll 1
  for (int first = 4 * lane_index(); first < p.experts; first += 4 * kWarpLanes) visit(first);
}

// Lane n has the n-th.
struct Pick {
  unsigned expert;
  float weight;
};

// load(first expert) gives the logits of a run, with minus infinity past the last expert.
template <class Load>
TEMPER_DEVICE_INLINE Pick pick_experts(const Picking& p, float* shared, Load load) {
  struct alignas(16) Run {
    float of[4];
  };
  float* scores = shared;
  float* keys = shared + picking_floats(p.experts) / 2;
  const auto run = [](float* all, int first) -> Run& { return *reinterpret_cast<Run*>(all + first); };

  float highest = -kInfinity;
  for_each_run(p, [&](int first) {
    const float4 logits = load(first);
    run(scores, first) = {{logits.x, logits.y, logits.z, logits.w}};
    highest = fmaxf(highest, fmaxf(fmaxf(logits.x, logits.y), fmaxf(logits.z, logits.w)));
  });
  highest = warp_reduce(highest, Max{});
  float sum = 0;
  for_each_run(p, [&](int first) {
    Run values = run(scores, first);
#pragma unroll
    for (float& value : values.of) sum += value = expf(p.sigmoid ? -value : value - highest);
    run(scores, first) = values;
  });
  sum = warp_reduce(sum, Sum{});
  for_each_run(p, [&](int first) {
    Run values = run(scores, first);
    Run biased;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values.of[i] = __fdividef(p.sigmoid ? 1 : values.of[i], p.sigmoid ? 1 + values.of[i] : sum);
      biased.of[i] = values.of[i] + (p.bias == nullptr ? 0 : p.bias[min(first + i, p.experts - 1)]);
    }
    run(scores, first) = values;
    run(keys, first) = biased;
  });
  __syncwarp();

  // From here a key is an integer, and zero if its expert may not be picked.
  auto* ranks = reinterpret_cast<uint32_t*>(keys);
  const uint32_t eligible = p.used_groups < p.groups ? eligible_groups(p, keys) : ~0U;
  for_each_run(p, [&](int first) {
    const Run biased = run(keys, first);
#pragma unroll
    for (int i = 0; i < 4; ++i) ranks[first + i] = first + i < p.experts ? rank_of(biased.of[i]) : 0;
#pragma unroll 1
    for (int i = first; eligible != ~0U && i < min(first + 4, p.experts); ++i) {
      if ((eligible >> i / (p.experts / p.groups) & 1) == 0) ranks[i] = 0;
    }
  });

  unsigned own_pick = 0;  // Lane n keeps slot n.
#pragma unroll 1
  for (int slot = 0; slot < p.used; ++slot) {
    uint32_t best = 0;
    unsigned own_best = ~0U;
    for_each_run(p, [&](int first) {
      const uint4 four = *reinterpret_cast<const uint4*>(ranks + first);
      const uint32_t most = max(max(four.x, four.y), max(four.z, four.w));
      if (most > best) own_best = first + (four.x == most ? 0 : four.y == most ? 1 : four.z == most ? 2 : 3);
      best = max(best, most);
    });
    const unsigned pick = __reduce_min_sync(kAllLanes, best == __reduce_max_sync(kAllLanes, best) ? own_best : ~0U);
    if (pick == own_best) ranks[pick] = 0;
    if (lane_index() == slot) own_pick = pick;
  }

  const float score = lane_index() < p.used ? scores[own_pick] : 0;
  const float divisor = p.normalize ? warp_reduce(score, Sum{}) + 1e-20F : 1;
  return {own_pick, __fdividef(score, divisor) * p.scale};
}

TEMPER_DEVICE_INLINE void store_pick(const Picking& p, int64_t row, const Pick& pick) {
  if (lane_index() >= p.used) return;
  post(p.picks + row * p.used + lane_index(), static_cast<int32_t>(pick.expert));
  post(p.weights + row * p.used + lane_index(), pick.weight);
}

}  // namespace temper::cuda
