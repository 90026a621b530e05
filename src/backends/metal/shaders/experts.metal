// What a mixture of experts needs around its products: the choice of experts, the grouping of picks, and their sum.

#include "backends/metal/shaders/team.h"

inline float rankable(float key) { return isnan(key) ? -INFINITY : key; }

// Sets the keys of experts outside the best groups to NaN. A lane ranks a group.
inline void keep_best_groups(constant RouteArguments& args,
                             threadgroup float* keys,
                             threadgroup float* ranks,
                             int lane) {
  const int size = args.experts / args.groups;
  const int end = lane < args.groups ? (lane + 1) * size : 0;
  float best = -INFINITY;
  float second = -INFINITY;
  for (int expert = lane * size; expert < end; ++expert) {
    second = fmax(second, fmin(best, keys[expert]));
    best = fmax(best, keys[expert]);
  }
  const float rank = args.best_two ? rankable(best + second) : best;
  ranks[lane] = rank;
  simdgroup_barrier(mem_flags::mem_threadgroup);

  int ahead = 0;
  for (int other = 0; other < args.groups; ++other)
    ahead += ranks[other] > rank || (ranks[other] == rank && other < lane);
  for (int expert = lane * size; expert < end && ahead >= args.used_groups; ++expert) keys[expert] = NAN;
}

// A simdgroup owns a row. It finds the highest key once for each pick, and strikes it out with NaN.
//
// Grid: rows.
kernel void pick_experts(constant RouteArguments& args [[buffer(0)]],
                         device const float* all_logits [[buffer(1)]],
                         device const float* bias [[buffer(2)]],
                         device int* picks [[buffer(3)]],
                         device float* weights [[buffer(4)]],
                         threadgroup float* shared [[threadgroup(0)]],
                         uint row [[threadgroup_position_in_grid]],
                         uint thread_index [[thread_index_in_threadgroup]]) {
  const int lane = int(thread_index);
  device const float* logits = all_logits + long(row) * args.experts;
  threadgroup float* scores = shared;
  threadgroup float* keys = shared + args.experts;

  float highest = -INFINITY;
  for (int e = lane; e < args.experts; e += kSimdWidth) highest = fmax(highest, logits[e]);
  highest = simd_max(highest);
  float total = 0.0F;
  for (int e = lane; e < args.experts; e += kSimdWidth) total += exp(logits[e] - highest);
  total = simd_sum(total);
  for (int e = lane; e < args.experts; e += kSimdWidth) {
    scores[e] = args.sigmoid ? sigmoid(logits[e]) : exp(logits[e] - highest) / total;
    keys[e] = rankable(args.has_bias ? scores[e] + bias[e] : scores[e]);
  }
  simdgroup_barrier(mem_flags::mem_threadgroup);
  if (args.used_groups < args.groups) keep_best_groups(args, keys, keys + args.experts, lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  int own_pick = 0;  // Lane s keeps slot s.
  for (int slot = 0; slot < args.used; ++slot) {
    Found best = FoldLargest::none();
    for (int e = lane; e < args.experts; e += kSimdWidth) {
      if (!isnan(keys[e])) best = FoldLargest::combine(best, found(keys[e], e));
    }
    const int expert = FoldLargest::across_simdgroup(best).y;
    if (expert % kSimdWidth == lane) keys[expert] = NAN;
    if (slot == lane) own_pick = expert;
  }

  const float score = lane < args.used ? scores[own_pick] : 0.0F;
  const float sum = simd_sum(score);
  if (lane >= args.used) return;
  picks[long(row) * args.used + lane] = own_pick;
  weights[long(row) * args.used + lane] = (args.normalize ? score / (sum + 1e-20F) : score) * args.scale;
}

// One threadgroup sorts the picks by expert, and cuts each expert's into runs of kTokens. Their order within an expert
// is left to chance: a token's result does not depend on its place in a tile.
kernel void group_picks(constant GroupPicksArguments& args [[buffer(0)]],
                        device const int* picks [[buffer(1)]],
                        device int* order [[buffer(2)]],
                        threadgroup atomic_uint* counts [[threadgroup(0)]],
                        uint threads [[threads_per_threadgroup]],
                        uint thread_index [[thread_index_in_threadgroup]]) {
  const int own = int(thread_index);
  const int stride = int(threads);
  threadgroup atomic_uint* cursors = counts + args.experts;
  device ExpertRun* runs = (device ExpertRun*)(order + args.picks);

  for (int e = own; e < args.experts; e += stride) atomic_store_explicit(counts + e, 0U, memory_order_relaxed);
  for (int run = own; run < args.runs; run += stride) runs[run].count = 0;
  threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  for (int pick = own; pick < args.picks; pick += stride) {
    atomic_fetch_add_explicit(counts + picks[pick], 1U, memory_order_relaxed);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  for (int e = own; e < args.experts; e += stride) {
    int first = 0;
    int run = 0;
    for (int earlier = 0; earlier < e; ++earlier) {
      const int count = int(atomic_load_explicit(counts + earlier, memory_order_relaxed));
      first += count;
      run += (count + kTokens - 1) / kTokens;
    }
    atomic_store_explicit(cursors + e, uint(first), memory_order_relaxed);
    const int end = first + int(atomic_load_explicit(counts + e, memory_order_relaxed));
    for (; first < end; first += kTokens) {
      const ExpertRun next = {e, first, min(kTokens, end - first)};
      runs[run++] = next;
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int pick = own; pick < args.picks; pick += stride) {
    order[atomic_fetch_add_explicit(cursors + picks[pick], 1U, memory_order_relaxed)] = pick;
  }
}

// A thread adds up one output of one row, in the order of the slots.
//
// Grid: runs of outputs, rows.
kernel void sum_picks(constant SumPicksArguments& args [[buffer(0)]],
                      device const float* terms [[buffer(1)]],
                      device const float* weights [[buffer(2)]],
                      device const float* residual [[buffer(3)]],
                      device float* out [[buffer(4)]],
                      uint2 at [[thread_position_in_grid]]) {
  if (int(at.x) >= args.outputs) return;
  float sum = 0.0F;
  for (int slot = 0; slot < args.used; ++slot) {
    const long pick = long(at.y) * args.used + slot;
    sum = fma(weights[pick], terms[pick * args.outputs + at.x], sum);
  }
  const long index = long(at.y) * args.outputs + at.x;
  out[index] = args.has_residual ? sum + residual[index] : sum;
}
