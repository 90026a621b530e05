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

// An empty part changes nothing, and one part alone comes out as it went in. With kAwaits, parts are read again until
// none has a blank.
template <int kInFlight, bool kAwaits = false, class Stats, class Values>
TEMPER_DEVICE_INLINE Partial merge(int count, Stats stats_of, Values values_of, Partial merged = empty_partial()) {
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    Partial parts[kInFlight];
    uint32_t marks;
    do {
      marks = 0;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        parts[i] = first + i < count ? Partial{values_of(first + i), stats_of(first + i)} : empty_partial();
        marks |= Mark<float>::of(parts[i].values) | Mark<float>::of(parts[i].stats);
      }
    } while (kAwaits && marks != Mark<float>::kWhole);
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

// Four columns of one query, and their partial results in global memory.
class Piece {
 public:
  TEMPER_DEVICE_INLINE Piece(const SplitParams& params, const QuerySet& set, int query, int column)
      : params_(params), set_(set), query_(query), column_(column) {}

  TEMPER_DEVICE_INLINE void store_split(int split, const Partial& partial) const {
    post(values(split), partial.values);
    if (column_ == 0) post(params_.partial_stats + part(split), partial.stats);
  }

  template <bool kAwaits = false>
  TEMPER_DEVICE_INLINE Partial merge_splits(int first, int count) const {
    const float2* stats = params_.partial_stats + part(first);
    const float4* pieces = values(first);
    const int stride = params_.attention.values.head_size / 4;
    return merge<kGroupSplits / 2, kAwaits>(
        count, [&](int i) { return peek(stats + i); }, [&](int i) { return peek(pieces + i * stride); });
  }

  TEMPER_DEVICE_INLINE void finish(const Partial& whole) const {
    store_result(params_.attention, set_, query_, whole.stats, column_, 0, {whole.values});
  }

 private:
  TEMPER_DEVICE_INLINE int64_t part(int split) const {
    const int64_t earlier = int64_t{set_.sequence.first_row} * params_.attention.keys.kv_heads * set_.group;
    return (earlier + set_.kv_head * set_.count + query_) * params_.splits + split;
  }

  TEMPER_DEVICE_INLINE float4* values(int split) const {
    return reinterpret_cast<float4*>(params_.partial_values + part(split) * params_.attention.values.head_size +
                                     column_);
  }

  const SplitParams& params_;
  const QuerySet& set_;
  int query_;
  int column_;
};

}  // namespace temper::cuda
