// A threadgroup of kLanes threads owns a row. Top-k and top-p are one search, with no sort: for the largest logit at
// which the weight of all logits from there up reaches a target. It fixes the logit a byte at a time, from histograms.
// The weights are integers, so their sums do not depend on the order of the threads or on their number.
//
// Grid: rows.

#include "backends/metal/shaders/team.h"
#include "ops/sample_rule.h"

constant constexpr int kBins = 256;
constant constexpr float kBestWeight = float(ulong(1) << 40);

struct Search {
  atomic_uint low[kBins];  // A 64-bit weight for each bin.
  atomic_uint high[kBins];
  ulong target;  // What is still to be reached.
  uint prefix;   // The bytes fixed so far.
};

struct Logits {
  device const float* values;
  int count;
  float best;
};

// NaN counts as minus infinity. Adding zero turns -0 into 0, which it equals.
inline float logit_at(Logits logits, int token) {
  const float logit = logits.values[token];
  return isnan(logit) ? -INFINITY : logit + 0.0F;
}

// Unsigned keys that sort as the floats do.
inline uint key_of(float logit) { return as_type<uint>(logit) ^ (logit < 0.0F ? 0xFFFFFFFFU : 0x80000000U); }
inline float logit_of(uint key) { return as_type<float>(key ^ (key >> 31 == 0 ? 0xFFFFFFFFU : 0x80000000U)); }

inline ulong weight_of(float logit, float best) { return ulong(exp(logit - best) * kBestWeight); }

inline void clear_bin(threadgroup Search& search, int bin) {
  atomic_store_explicit(&search.low[bin], 0U, memory_order_relaxed);
  atomic_store_explicit(&search.high[bin], 0U, memory_order_relaxed);
}

inline void add_weight(threadgroup Search& search, uint bin, ulong weight) {
  const uint before = atomic_fetch_add_explicit(&search.low[bin], uint(weight), memory_order_relaxed);
  const uint carry = uint((weight + before) >> 32);
  if (carry > 0) atomic_fetch_add_explicit(&search.high[bin], carry, memory_order_relaxed);
}

inline ulong weight_in(threadgroup Search& search, int bin) {
  return ulong(atomic_load_explicit(&search.high[bin], memory_order_relaxed)) << 32 |
         atomic_load_explicit(&search.low[bin], memory_order_relaxed);
}

// Takes the highest bin at which the weight reaches the target. Before the first byte, `goal` sets the target.
inline void fix_byte(threadgroup Search& search, int shift, bool by_probability, float goal) {
  if (shift == 24) {
    ulong total = 0;
    for (int bin = 0; bin < kBins; ++bin) total += weight_in(search, bin);
    search.target = min(max(ulong(by_probability ? fmax(goal, 0.0F) * float(total) : goal), ulong(1)), total);
    search.prefix = 0;
  }
  int bin = kBins - 1;
  for (; bin > 0 && weight_in(search, bin) < search.target; --bin) search.target -= weight_in(search, bin);
  search.prefix |= uint(bin) << shift;
}

// Among the logits from `lowest` up: the goal-th largest, or the one at which that share of the probability is reached.
inline float find_threshold(
    Team team, threadgroup Search& search, Logits logits, float lowest, bool by_probability, float goal) {
  uint prefix = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int bin = team.member; bin < kBins; bin += kLanes) clear_bin(search, bin);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int token = team.member; token < logits.count; token += kLanes) {
      const float logit = logit_at(logits, token);
      const uint key = key_of(logit);
      if (logit < lowest || (key ^ prefix) >> shift >> 8 != 0) continue;
      const ulong weight = by_probability ? weight_of(logit, logits.best) : ulong(1);
      if (weight > 0) add_weight(search, (key >> shift) & 255U, weight);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (team.member == 0) fix_byte(search, shift, by_probability, goal);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    prefix = search.prefix;
  }
  return logit_of(prefix);
}

// The best of this thread's tokens that comes after `last` in order of likelihood.
inline Found best_after(Team team, Logits logits, Found last) {
  Found best = FoldLargest::none();
  for (int token = team.member; token < logits.count; token += kLanes) {
    const float logit = logit_at(logits, token);
    if (logit < value_of(last) || (logit == value_of(last) && token > last.y)) {
      best = FoldLargest::combine(best, found(logit, token));
    }
  }
  return best;
}

// Each thread offers the best of its own tokens that is not yet reported, so only a round's winner looks again.
inline void report_logprobs(Team team,
                            threadgroup Search& search,
                            Logits logits,
                            int drawn,
                            int count,
                            device int* top_tokens,
                            device float* logprobs) {
  Found own = best_after(team, logits, found(INFINITY, -1));
  const float best = team_reduce<FoldMax>(team, value_of(own));
  if (team.member == 0) clear_bin(search, 0);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  ulong weight = 0;
  for (int token = team.member; token < logits.count; token += kLanes)
    weight += weight_of(logit_at(logits, token), best);
  add_weight(search, 0, weight);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const float log_total = log(float(weight_in(search, 0)) / kBestWeight);

  if (team.member == 0) logprobs[0] = logit_at(logits, drawn) - best - log_total;
  for (int i = 1; i < count; ++i) {
    if (team_reduce<FoldLargest>(team, own).y != own.y) continue;
    top_tokens[i - 1] = own.y;
    logprobs[i] = value_of(own) - best - log_total;
    own = best_after(team, logits, own);
  }
}

kernel void sample_tokens(constant SampleArguments& args [[buffer(0)]],
                          device const float* all_logits [[buffer(1)]],
                          device const SampleRule* rules [[buffer(2)]],
                          device const LogitAdjustment* adjustments [[buffer(3)]],
                          device const uint* masks [[buffer(4)]],
                          device float* all_adjusted [[buffer(5)]],
                          device int* top_tokens [[buffer(6)]],
                          device float* logprobs [[buffer(7)]],
                          device int* out [[buffer(8)]],
                          threadgroup uchar* shared [[threadgroup(0)]],
                          uint row [[threadgroup_position_in_grid]],
                          uint thread_index [[thread_index_in_threadgroup]]) {
  const Team team = join_team(row, thread_index, shared);
  threadgroup Search& search = *(threadgroup Search*)(shared + kTeamBytes);
  const SampleRule rule = rules[row];
  const Logits given = {all_logits + long(row) * args.vocabulary, args.vocabulary, 0.0F};
  Logits logits = given;

  if (rule.adjustment_count > 0 || rule.mask_words > 0) {
    device float* copy = all_adjusted + long(row) * args.vocabulary;
    for (int token = team.member; token < logits.count; token += kLanes) {
      uint allowed = rule.mask_words == 0 ? ~0U : 0U;
      if (token / 32 < rule.mask_words) allowed = masks[rule.first_mask_word + token / 32];
      copy[token] = has_bit(allowed, token) ? given.values[token] : -INFINITY;
    }
    threadgroup_barrier(mem_flags::mem_device);
    for (int i = team.member; i < rule.adjustment_count; i += kLanes) {
      const LogitAdjustment adjustment = adjustments[rule.first_adjustment + i];
      copy[adjustment.token] = adjusted(copy[adjustment.token], adjustment);
    }
    threadgroup_barrier(mem_flags::mem_device);
    logits.values = copy;
  }

  Found own = FoldLargest::none();
  for (int token = team.member; token < logits.count; token += kLanes) {
    own = FoldLargest::combine(own, found(logit_at(logits, token), token));
  }
  Found winner = team_reduce<FoldLargest>(team, own);
  logits.best = value_of(winner);

  if (rule.temperature > 0.0F && !isinf(logits.best)) {
    float lowest = -INFINITY;
    if (rule.top_k > 0 && rule.top_k < logits.count) {
      // Every thread has a logit at or above the least of their maxima, which spares the histograms most tokens.
      if (rule.top_k <= kLanes) lowest = -team_reduce<FoldMax>(team, -value_of(own));
      lowest = find_threshold(team, search, logits, lowest, false, float(rule.top_k));
    }
    if (rule.top_p < 1.0F) lowest = find_threshold(team, search, logits, lowest, true, rule.top_p);
    if (rule.min_p > 0.0F) lowest = fmax(lowest, logits.best + log(fmin(rule.min_p, 1.0F)));

    own = FoldLargest::none();
    for (int token = team.member; token < logits.count; token += kLanes) {
      const float logit = logit_at(logits, token);
      if (logit < lowest) continue;
      // Measured from the best, so that a tiny temperature does not overflow.
      const float score = (logit - logits.best) / rule.temperature + gumbel_noise(rule.seed, rule.position, token);
      own = FoldLargest::combine(own, found(score, token));
    }
    winner = team_reduce<FoldLargest>(team, own);
  }
  if (team.member == 0) out[row] = winner.y;
  if (rule.logprobs > 0) {
    report_logprobs(team, search, given, winner.y, rule.logprobs, top_tokens + long(row) * args.top_capacity,
                    logprobs + long(row) * (1 + args.top_capacity));
  }
}
