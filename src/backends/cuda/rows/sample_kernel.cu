// Sampling without a sort. The whole GPU adjusts the logits and finds the maximum of each slice of 128. From those
// maxima, one block a row works out a floor that no drawn token can be below, and so reads only a few slices.

#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/reduce.cuh"
#include "backends/cuda/rows/sample_params.h"

namespace temper::cuda {
namespace {

constexpr int kMaxCandidates = 4096;

// Removes NaN and -0.
TEMPER_DEVICE_INLINE float cleaned(float logit) { return fmaxf(logit, -kInfinity) + 0.0F; }

__global__ void __launch_bounds__(kScanWarps* kWarpLanes) scan_logits(const SampleParams p) {
  let_next_kernel_start();
  const int64_t row = blockIdx.x;
  const int slice = blockIdx.y * kScanWarps + warp_index();
  const SampleRule rule = p.rules[row];
  const LogitAdjustment* adjustment = p.adjustments + rule.first_adjustment;
  const LogitAdjustment* end = adjustment + rule.adjustment_count;
  const int first_token = slice * kSliceTokens + 4 * lane_index();
  for (int span = rule.adjustment_count; span > 0;) {  // Finds the first adjustment at or after that token.
    const bool before = adjustment[span / 2].token < first_token;
    if (before) adjustment += span / 2 + 1;
    span = before ? (span - 1) / 2 : span / 2;
  }
  uint32_t allowed = rule.mask_words == 0 ? ~0U : 0;
  if (first_token / 32 < rule.mask_words) allowed = p.masks[rule.first_mask_word + first_token / 32];
  wait_for_inputs();
  if (slice >= p.slices) return;

  float logits[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    logits[i] = first_token + i < p.vocabulary ? p.logits[row * p.vocabulary + first_token + i] : -kInfinity;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (adjustment < end && adjustment->token == first_token + i) logits[i] = adjusted(logits[i], *adjustment++);
    logits[i] = has_bit(allowed, first_token + i) ? cleaned(logits[i]) : -kInfinity;
  }
  reinterpret_cast<float4*>(p.adjusted)[(row * p.slices + slice) * kWarpLanes + lane_index()] = {logits[0], logits[1],
                                                                                                 logits[2], logits[3]};
  const float largest = warp_reduce(fmaxf(fmaxf(logits[0], logits[1]), fmaxf(logits[2], logits[3])), Max{});
  if (lane_index() == 0) p.maxima[row * p.slices + slice] = largest;
}

using Weight = unsigned long long;  // Integers, so that the order of atomic additions does not matter.

// In two halves, since a 64-bit atomic on shared memory is a loop that crawls when threads contend.
TEMPER_DEVICE_INLINE void add_weight(Weight& bin, Weight weight) {
  auto* halves = reinterpret_cast<uint32_t*>(&bin);
  const uint32_t before = atomicAdd(&halves[0], static_cast<uint32_t>(weight));
  const auto carry = static_cast<uint32_t>((weight + before) >> 32);
  if (carry != 0) atomicAdd(&halves[1], carry);
}

// The largest value such that those at least as large weigh `target`, found a byte at a time; minus infinity if all
// together weigh less. The block calls for_each(visit) to have visit(value, weight) called for each of its values.
template <class ForEach>
TEMPER_DEVICE_INLINE float select_threshold(Weight target, ForEach for_each) {
  __shared__ Weight bins[256];
  __shared__ Weight above;
  __shared__ int chosen;
  uint32_t prefix = 0;
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < 256) bins[threadIdx.x] = 0;
    __syncthreads();
    int bin = 0;  // Neighbours mostly share a bin: a thread adds a run of them at once.
    Weight run = 0;
    for_each([&](float value, Weight weight) {
      const uint32_t key = ordered(value);
      if ((key ^ prefix) >> shift >> 8 != 0) return;
      if ((key >> shift & 255) != bin && run != 0) {
        add_weight(bins[bin], run);
        run = 0;
      }
      bin = key >> shift & 255;
      run += weight;
    });
    if (run != 0) add_weight(bins[bin], run);
    __syncthreads();

    if (threadIdx.x < kWarpLanes) {  // A lane to eight bins, from the top down.
      const int top = 255 - 8 * threadIdx.x;
      Weight own = 0;
      for (int i = 0; i < 8; ++i) own += bins[top - i];
      Weight through = own;
      for (int distance = 1; distance < kWarpLanes; distance *= 2) {
        const Weight earlier = __shfl_up_sync(kAllLanes, through, distance);
        if (threadIdx.x >= distance) through += earlier;
      }
      if (threadIdx.x == kWarpLanes - 1 && through < target) chosen = -1;
      if (Weight before = through - own; before < target && through >= target) {
        int found = top;
        while (before + bins[found] < target) before += bins[found--];
        above = before;
        chosen = found;
      }
    }
    __syncthreads();
    if (chosen < 0) return -kInfinity;
    prefix |= static_cast<uint32_t>(chosen) << shift;
    target -= above;
  }
  return from_ordered(prefix);
}

struct Candidate {
  float score;
  int32_t token;
};

TEMPER_DEVICE_INLINE Candidate no_candidate() { return {-kInfinity, INT32_MAX}; }

struct Best {
  TEMPER_DEVICE_INLINE Candidate operator()(Candidate a, Candidate b) const {
    return a.score > b.score || (a.score == b.score && a.token < b.token) ? a : b;
  }
};

// The tokens of one row whose logits reach a floor: in shared memory where they fit, and otherwise found again.
class Candidates {
 public:
  TEMPER_DEVICE_INLINE Candidates(const float* logits, const float* maxima, int slices, float floor)
      : logits_(logits), maxima_(maxima), slices_(slices), floor_(floor) {
    __shared__ Candidate held[kMaxCandidates];
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    scan([&](Candidate candidate) {
      const int index = atomicAdd(&count, 1);
      if (index < kMaxCandidates) held[index] = candidate;
    });
    __syncthreads();
    held_ = held;
    count_ = count;
  }

  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each(Visit visit) const {
    if (count_ > kMaxCandidates) return scan(visit);
#pragma unroll 1
    for (int i = threadIdx.x; i < count_; i += kDrawThreads) visit(held_[i]);
  }

 private:
  // A warp tests 32 slices at once, and reads those that reach the floor.
  template <class Visit>
  TEMPER_DEVICE_INLINE void scan(Visit visit) const {
    constexpr int kWarps = kDrawThreads / kWarpLanes;
#pragma unroll 1
    for (int first = threadIdx.x / kWarpLanes; first < slices_; first += kDrawThreads) {
      const int own = first + kWarps * lane_index();
      for (unsigned wanted = __ballot_sync(kAllLanes, own < slices_ && maxima_[own] >= floor_); wanted != 0;
           wanted &= wanted - 1) {
        const int token = (first + kWarps * (__ffs(wanted) - 1)) * kSliceTokens + 4 * lane_index();
        const float4 four = *reinterpret_cast<const float4*>(logits_ + token);
#pragma unroll 1
        for (int i = 0; i < 4; ++i) {
          const float logit = i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
          if (logit >= floor_) visit(Candidate{logit, token + i});
        }
      }
    }
  }

  const float* logits_;
  const float* maxima_;
  const Candidate* held_;
  int slices_;
  int count_;
  float floor_;
};

// Each thread offers the best of its own tokens that is not yet reported, so only a round's winner looks again.
TEMPER_DEVICE_INLINE void report_logprobs(const SampleParams& p, int64_t row, int32_t drawn, int count) {
  const float* logits = p.logits + row * p.vocabulary;
  const auto best_after = [&](Candidate last) {
    Candidate best = no_candidate();
#pragma unroll 8
    for (int token = threadIdx.x; token < p.vocabulary; token += kDrawThreads) {
      const float logit = cleaned(logits[token]);
      if (logit < last.score || (logit == last.score && token > last.token)) best = Best{}(best, {logit, token});
    }
    return best;
  };
  Candidate own = best_after({kInfinity, -1});
  const float best = block_reduce(own.score, -kInfinity, Max{});
  float total = 0;
#pragma unroll 8
  for (int token = threadIdx.x; token < p.vocabulary; token += kDrawThreads)
    total += expf(cleaned(logits[token]) - best);
  const float log_total = logf(block_reduce(total, 0.0F, Sum{}));

  float* logprobs = p.logprobs + row * (1 + p.top_capacity);
  if (threadIdx.x == 0) logprobs[0] = cleaned(logits[drawn]) - best - log_total;
#pragma unroll 1
  for (int i = 1; i < count; ++i) {
    if (block_reduce(own, no_candidate(), Best{}).token != own.token) continue;
    p.top_tokens[row * p.top_capacity + i - 1] = own.token;
    logprobs[i] = own.score - best - log_total;
    own = best_after(own);
  }
}

__global__ void __launch_bounds__(kDrawThreads) draw_token(const SampleParams p) {
  constexpr float kNoiseSpan = 19.5F;  // From the least Gumbel noise to the greatest.
  constexpr float kMassBits = 40;
  let_next_kernel_start();
  const int64_t row = blockIdx.x;
  const SampleRule rule = p.rules[row];
  wait_for_inputs();

  const float* maxima = p.maxima + row * p.slices;
  const auto for_each_maximum = [&](auto visit) {
    for (int slice = threadIdx.x; slice < p.slices; slice += kDrawThreads) visit(maxima[slice], 1);
  };
  float best = -kInfinity;
  for_each_maximum([&](float value, Weight) { best = fmaxf(best, value); });
  best = block_reduce(best, -kInfinity, Max{});

  const bool greedy = !(rule.temperature > 0) || isinf(best);
  const bool top_k = !greedy && rule.top_k > 0 && rule.top_k < p.vocabulary;
  const bool top_p = !greedy && rule.top_p < 1;
  float lowest = greedy ? best : fmaxf(best + logf(fminf(rule.min_p, 1)), best - kNoiseSpan * rule.temperature);
  // Top-p needs the mass of tokens that cannot be drawn too. The k-th largest maximum is at most the k-th logit.
  float floor = top_p ? best - kMassBits * 0.6932F : lowest;
  if (top_k) floor = fmaxf(floor, select_threshold(rule.top_k, for_each_maximum));
  const Candidates candidates(p.adjusted + row * p.slices * kSliceTokens, maxima, p.slices, floor);

  if (top_k) {
    floor = fmaxf(floor, select_threshold(rule.top_k, [&](auto visit) {
                    candidates.for_each([&](Candidate candidate) { visit(candidate.score, 1); });
                  }));
  }
  if (top_p) {
    const auto for_each_mass = [&](auto visit) {
      candidates.for_each([&](Candidate candidate) {
        if (candidate.score >= floor) visit(candidate.score, __float2ull_rz(__expf(candidate.score - best) * 0x1p40F));
      });
    };
    Weight total = 0;
    for_each_mass([&](float, Weight mass) { total += mass; });
    total = block_reduce(total, Weight{0}, Sum{});
    floor = select_threshold(max(__double2ull_ru(static_cast<double>(total) * rule.top_p), Weight{1}), for_each_mass);
  }
  lowest = fmaxf(lowest, floor);

  Candidate winner = no_candidate();
  candidates.for_each([&](Candidate candidate) {
    if (candidate.score < lowest) return;
    if (!greedy)
      candidate.score =
          (candidate.score - best) / rule.temperature + gumbel_noise(rule.seed, rule.position, candidate.token);
    winner = Best{}(winner, candidate);
  });
  winner = block_reduce(winner, no_candidate(), Best{});
  if (threadIdx.x == 0) p.out[row] = winner.token;
  if (rule.logprobs > 0) report_logprobs(p, row, winner.token, rule.logprobs);
}

}  // namespace

Kernel<SampleParams> scan_logits_kernel() { return scan_logits; }
Kernel<SampleParams> draw_token_kernel() { return draw_token; }

}  // namespace temper::cuda
