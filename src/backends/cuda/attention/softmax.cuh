#pragma once

// What the attention kernels share: a warp's tile of 16 queries, and the online softmax over their scores.

#include "backends/cuda/attention/params.h"
#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

// What to subtract from exponents whose largest is `max`. While every key is masked that is 0, and not minus infinity,
// so that all weights come out as 0 and not as NaN.
TEMPER_DEVICE_INLINE float pivot_of(float max) { return max == -kInfinity ? 0 : max; }

// The queries of one KV head in one sequence.
struct QuerySet {
  TEMPER_DEVICE_INLINE QuerySet(const AttentionParams& p, int sequence_index, int head)
      : sequence(p.sequences[sequence_index]), kv_head(head), group(p.group), count(sequence.row_count * p.group) {}

  // An index past the end stands for the last query: its work is done twice and stored once.
  TEMPER_DEVICE_INLINE int step(int query) const { return min(query, count - 1) / group; }
  TEMPER_DEVICE_INLINE int row(int query) const { return sequence.first_row + step(query); }
  TEMPER_DEVICE_INLINE int head(int query) const { return kv_head * group + min(query, count - 1) % group; }
  TEMPER_DEVICE_INLINE int position(int query) const { return sequence.kv_length - sequence.row_count + step(query); }

  // The pages that the queries from `first` to `last` see.
  TEMPER_DEVICE_INLINE int first_page(int first, int window) const {
    return max(position(first) - window + 1, 0) / kSlabPositions;
  }
  TEMPER_DEVICE_INLINE int end_page(int last) const { return position(last) / kSlabPositions + 1; }

  Sequence sequence;
  int kv_head;
  int group;
  int count;
};

template <int kSteps>
TEMPER_DEVICE_INLINE void load_queries(FragmentA (&fragments)[kSteps], const AttentionParams& p, const QuerySet& set,
                                       int first) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int query = first + 8 * r + quad_index();
    const auto* pairs = reinterpret_cast<const uint32_t*>(
                            element<half>(p.queries, set.row(query), set.head(query) * p.keys.head_size)) +
                        quad_lane();
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i)
      fragments[i / 2].pairs[i % 2 * 2 + r] = 8 * i < p.keys.head_size ? pairs[4 * i] : 0;
  }
}

// The running softmax of a lane's two queries, g and g + 8 of its warp's tile. Keys that are all masked change nothing
// in it by one bit, which is why a row does not depend on the later rows of its step.
class OnlineSoftmax {
 public:
  TEMPER_DEVICE_INLINE OnlineSoftmax(const QuerySet& set, int first_query)
      : positions_{set.position(first_query + quad_index()), set.position(first_query + 8 + quad_index())},
        earliest_(set.position(first_query)),
        latest_(set.position(first_query + kQueryTile - 1)) {}

  // Turns the scores of the keys from `first_key` into weights, and rescales the values gathered so far to match.
  template <int kScores, int kValues>
  TEMPER_DEVICE_INLINE void absorb(const AttentionParams& p, int first_key, float (&scores)[kScores],
                                   FragmentA (&weights)[kScores / 8], float (&values)[kValues]) {
    if (p.cap_scale != 0) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) scores[i] = 1 - __fdividef(2, 1 + __expf(2 * p.cap_scale * scores[i]));
    }
    if (first_key + 2 * kScores - 1 > earliest_ || latest_ - first_key >= p.window) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        // A later key wraps round to a huge age.
        const unsigned age = positions_[i / 2 % 2] - (first_key + 2 * quad_lane()) - (i / 4 * 8 + i % 2);
        if (age >= p.window) scores[i] = -kInfinity;
      }
    }

    float factors[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float largest = -kInfinity;
#pragma unroll
      for (int i = 2 * r; i < kScores; i += 4) largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
      largest = fmaxf(maxima_[r], warp_reduce<4>(largest, Max{}) * p.log2_scale);
      const float pivot = pivot_of(largest);
      factors[r] = largest == maxima_[r] ? 1 : power_of_two(maxima_[r] - pivot);
      maxima_[r] = largest;

      float sum = 0;
#pragma unroll
      for (int i = 2 * r; i < kScores; i += 4) {
        const float first = power_of_two(fmaf(scores[i], p.log2_scale, -pivot));
        const float second = power_of_two(fmaf(scores[i + 1], p.log2_scale, -pivot));
        sum += first + second;
        weights[i / 8].pairs[i % 8 / 2] = as_bits(__floats2half2_rn(first, second));
      }
      sums_[r] = fmaf(sums_[r], factors[r], sum);
    }
    if (__any_sync(kAllLanes, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] *= factors[i / 2 % 2];
    }
  }

  // The largest exponent, and the sum of the weights relative to it.
  TEMPER_DEVICE_INLINE float2 stats(int r) const { return {maxima_[r], warp_reduce<4>(sums_[r], Sum{})}; }

 private:
  int positions_[2];
  int earliest_;
  int latest_;
  float maxima_[2] = {-kInfinity, -kInfinity};
  float sums_[2] = {};  // This lane's share.
};

// What turns a query's gathered values into its result.
TEMPER_DEVICE_INLINE float normalizer(const AttentionParams& p, int head, float2 stats) {
  constexpr float kLog2E = 1.4426950408889634F;
  const float sink = p.sinks == nullptr ? 0 : power_of_two(p.sinks[head] * kLog2E - pivot_of(stats.x));
  return stats.y == 0 ? 0 : __frcp_rn(stats.y + sink);
}

}  // namespace temper::cuda
