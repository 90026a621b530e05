#pragma once

// Joining what several warps or blocks have gathered for one query.

#include "backends/cuda/attention/softmax.cuh"

namespace temper::cuda {

// Four values of one query, gathered over some of its keys, with the statistics of their softmax.
struct Partial {
  float4 values;
  float2 stats;
};

TEMPER_DEVICE_INLINE Partial empty_partial() { return {.values = {}, .stats = {-kInfinity, 0}}; }

// An empty part changes nothing, and one part alone comes out as it went in.
template <int kInFlight, class Stats, class Values>
TEMPER_DEVICE_INLINE Partial merge(int count, Stats stats_of, Values values_of, Partial merged = empty_partial()) {
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    Partial parts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      parts[i] = first + i < count ? Partial{values_of(first + i), stats_of(first + i)} : empty_partial();
    }
#pragma unroll
    for (const auto& [values, stats] : parts) {
      const float largest = fmaxf(merged.stats.x, stats.x);
      const float kept = merged.stats.x == largest ? 1 : power_of_two(merged.stats.x - largest);
      const float added = stats.x == largest ? 1 : power_of_two(stats.x - largest);
      const auto mix = [&](float so_far, float part) { return fmaf(so_far, kept, part * added); };
      merged = {{mix(merged.values.x, values.x), mix(merged.values.y, values.y), mix(merged.values.z, values.z),
                 mix(merged.values.w, values.w)},
                {largest, mix(merged.stats.y, stats.y)}};
    }
  }
  return merged;
}

// Four columns of one query: its partial results in global memory, and its place in the output.
class Piece {
 public:
  TEMPER_DEVICE_INLINE Piece(const VectorParams& params, const QuerySet& set, int query, int column)
      : params_(params), row_(set.row(query)), head_(set.head(query)), column_(column) {}

  TEMPER_DEVICE_INLINE void store_split(int split, const Partial& partial) const {
    *values(split) = partial.values;
    if (column_ == 0) params_.partial_stats[part(split)] = partial.stats;
  }

  TEMPER_DEVICE_INLINE Partial merge_splits(int first, int count) const {
    return merge<kGroupSplits>(
        count, [&](int i) { return __ldcg(params_.partial_stats + part(first + i)); },
        [&](int i) { return __ldcg(values(first + i)); });
  }

  TEMPER_DEVICE_INLINE void finish(const Partial& whole) const {
    const AttentionParams& p = params_.attention;
    const float scale = normalizer(p, head_, whole.stats);
    const float4 v = whole.values;
    store(p.out, row_, head_ * p.values.head_size + column_,
          float4{v.x * scale, v.y * scale, v.z * scale, v.w * scale});
  }

 private:
  TEMPER_DEVICE_INLINE int64_t part(int split) const {
    return (int64_t{row_} * params_.attention.keys.kv_heads * params_.attention.group + head_) * params_.splits + split;
  }

  TEMPER_DEVICE_INLINE float4* values(int split) const {
    return reinterpret_cast<float4*>(params_.partial_values + part(split) * params_.attention.values.head_size +
                                     column_);
  }

  const VectorParams& params_;
  int row_;
  int head_;
  int column_;
};

}  // namespace temper::cuda
