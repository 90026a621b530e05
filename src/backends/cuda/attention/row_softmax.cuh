#pragma once

#include "backends/cuda/attention/softmax.cuh"

namespace temper::cuda {

// The running softmax of a lane's two queries, g and g + 8 of its warp's tile, where queries are the products' rows.
class RowSoftmax {
 public:
  TEMPER_DEVICE_INLINE RowSoftmax(const QuerySet& set, int first_query)
      : set_(set),
        own_query_(first_query + quad_index()),
        positions_{set.position(own_query_), set.position(own_query_ + 8)},
        earliest_(set.position(first_query)),
        latest_(set.position(first_query + kQueryTile - 1)) {}

  // Turns the scores of the keys from `first_key` into weights, and rescales the values gathered so far to match.
  template <int kScores, int kValues>
  TEMPER_DEVICE_INLINE void absorb(const AttentionParams& p, int first_key, float (&scores)[kScores],
                                   FragmentA (&weights)[kScores / 8], float (&values)[kValues]) {
    prepare_scores(
        scores, p, set_, first_key + 2 * kScores - 1 > earliest_ || latest_ - first_key >= p.window,
        [&](int i) { return first_key + 2 * quad_lane() + (i / 4 * 8 + i % 2); },
        [&](int i) { return own_query_ + i / 2 % 2 * 8; }, [&](int i) { return positions_[i / 2 % 2]; });

    float largest[2];  // Of this lane's exponents.
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      largest[r] = fmaxf(scores[2 * r], scores[2 * r + 1]);
#pragma unroll
      for (int i = 4 + 2 * r; i < kScores; i += 4) largest[r] = fmaxf(largest[r], fmaxf(scores[i], scores[i + 1]));
      largest[r] *= p.log2_scale;
    }
    if (__any_sync(kAllLanes, outgrows(largest[0], pivots_[0]) || outgrows(largest[1], pivots_[1]))) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float factor = follow(pivots_[r], warp_reduce<4>(largest[r], Max{}));
        sums_[r] *= factor;
#pragma unroll
        for (int i = 0; i < kValues / 2; ++i) values[i / 2 * 4 + 2 * r + i % 2] *= factor;
      }
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float pivot = finite_pivot(pivots_[r]);
#pragma unroll
      for (int i = 2 * r; i < kScores; i += 4) {
        const float first = power_of_two(fmaf(scores[i], p.log2_scale, -pivot));
        const float second = power_of_two(fmaf(scores[i + 1], p.log2_scale, -pivot));
        sums_[r] += first + second;
        weights[i / 8].pairs[i % 8 / 2] = as_bits(__floats2half2_rn(first, second));
      }
    }
  }

  // The pivot, and the sum of the weights.
  TEMPER_DEVICE_INLINE float2 stats(int r) const { return {pivots_[r], warp_reduce<4>(sums_[r], Sum{})}; }

 private:
  const QuerySet& set_;
  int own_query_;
  int positions_[2];
  int earliest_;
  int latest_;
  float pivots_[2] = {-kInfinity, -kInfinity};
  float sums_[2] = {};  // This lane's share.
};

}  // namespace temper::cuda
