#pragma once

// What the attention kernels share: a KV head's queries, and the steps of an online softmax over their scores.

#include "backends/cuda/attention/params.h"
#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/device/post.cuh"
#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float power_of_two(float exponent) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
  return result;
}

// Weights are powers of two relative to a pivot. It follows the largest exponent only when that gets far ahead, since
// moving it means rescaling all that has been gathered. Weights up to 2^8 suit f16 as well as those up to 1.
TEMPER_DEVICE_INLINE bool outgrows(float exponent, float pivot) { return exponent > pivot + 8; }

// What to subtract from exponents. While every key is masked that is 0, and not minus infinity, so that all weights
// come out as 0 and not as NaN.
TEMPER_DEVICE_INLINE float finite_pivot(float pivot) { return pivot == -kInfinity ? 0 : pivot; }

// Moves the pivot if `largest` outgrows it, and returns what to multiply earlier weights by.
TEMPER_DEVICE_INLINE float follow(float& pivot, float largest) {
  if (!outgrows(largest, pivot)) return 1;
  const float factor = power_of_two(pivot - largest);
  pivot = largest;
  return factor;
}

// Over the lanes that hold the same columns of a product.
template <class Combine>
TEMPER_DEVICE_INLINE float column_reduce(float value, Combine combine) {
#pragma unroll
  for (int distance = 4; distance < kWarpLanes; distance *= 2) value = combine(value, shuffle_xor(value, distance));
  return value;
}

// The queries of one KV head in one sequence.
struct QuerySet {
  TEMPER_DEVICE_INLINE QuerySet(const AttentionParams& p, int sequence_index, int head)
      : sequence(p.sequences[sequence_index]),
        kv_head(head),
        group(p.group),
        count(sequence.row_count * p.group),
        is_causal(p.is_causal) {}

  // An index past the end stands for the last query: its work is done twice and stored once.
  TEMPER_DEVICE_INLINE int step(int query) const { return min(query, count - 1) / group; }
  TEMPER_DEVICE_INLINE int row(int query) const { return sequence.first_row + step(query); }
  TEMPER_DEVICE_INLINE int head(int query) const { return kv_head * group + min(query, count - 1) % group; }
  // The last that it may see.
  TEMPER_DEVICE_INLINE int position(int query) const {
    return sequence.kv_length - (is_causal ? sequence.row_count - step(query) : 1);
  }

  // The pages that the queries from `first` to `last` see.
  TEMPER_DEVICE_INLINE int first_page(int first, int window) const {
    return max(position(first) - window + 1, 0) / kSlabPositions;
  }
  TEMPER_DEVICE_INLINE int end_page(int last) const { return position(last) / kSlabPositions + 1; }

  Sequence sequence;
  int kv_head;
  int group;
  int count;
  bool is_causal;
};

// The whole block fills tiles with `count` queries from `first`, a power of two, and calls `meanwhile` once it
// has asked for them. A barrier must follow.
template <int kQueries, int kSize, class Meanwhile>
TEMPER_DEVICE_INLINE void stage_queries(QueryPlanes<kQueries, kSize>* tiles, const AttentionParams& p,
                                        const QuerySet& set, int first, int count, Meanwhile meanwhile) {
  const int query = threadIdx.x / 2 & (count - 1);  // Two threads share a sector of 32 bytes.
  const int pairs_at_once = blockDim.x / 2 / count;
  const int own_pair = threadIdx.x / 2 / count;
  const half* source = element<half>(p.queries, set.row(first + query), set.head(first + query) * p.keys.head_size);
  const int first_plane = own_pair < pairs_at_once ? 2 * own_pair + threadIdx.x % 2 : kSize / 8;
#pragma unroll 1
  for (int plane = first_plane; plane < kSize / 8; plane += 2 * pairs_at_once) {
    const bool present = 8 * plane < p.keys.head_size;
    copy_16(&tiles[query / kQueries].rows[plane][query % kQueries], source + (present ? 8 * plane : 0), present);
  }
  commit_copies();
  meanwhile();
  wait_for_copies<0>();
  fence_shared_for_async();
}

// Caps and masks a lane's scores. key_of(i) gives the position of score i's key, query_of(i) its query, and
// position_of(i) that query's position. `near_edge` is false if all the queries see all these keys. Without
// kHasOptions there is no cap and no mask but the causal one.
template <bool kHasOptions = true, int kScores, class KeyOf, class QueryOf, class PositionOf>
TEMPER_DEVICE_INLINE void prepare_scores(float (&scores)[kScores], const AttentionParams& p, const QuerySet& set,
                                         bool near_edge, KeyOf key_of, QueryOf query_of, PositionOf position_of) {
  if (kHasOptions && p.cap_scale != 0) [[unlikely]] {
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores[i] = 1 - __fdividef(2, 1 + __expf(2 * p.cap_scale * scores[i]));
  }
  if (kHasOptions && p.mask != nullptr) [[unlikely]] {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const float* row = p.mask + set.row(query_of(i)) * p.mask_stride;
      if (key_of(i) < set.sequence.kv_length) scores[i] = fmaf(row[key_of(i)], p.mask_scale, scores[i]);
    }
  }
  if (near_edge) {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const unsigned age = position_of(i) - key_of(i);  // A later key wraps round to a huge age.
      if (age >= p.window) scores[i] = -kInfinity;
    }
  }
}

// Turns some of a query's gathered values into its result, and stores them. They are float2 or float4, `step` columns
// apart. Those past the head's end are dropped.
template <bool kPosts = true, class Vector, int kCount>
TEMPER_DEVICE_INLINE void store_result(const AttentionParams& p, const QuerySet& set, int query, float2 stats,
                                       int column, int step, const Vector (&gathered)[kCount]) {
  constexpr float kLog2E = 1.4426950408889634F;
  constexpr int kWidth = sizeof(Vector) / 4;
  const int row = set.row(query);
  const int head = set.head(query);
  const int size = p.values.head_size;
  const float sink = p.sinks == nullptr ? 0 : power_of_two(p.sinks[head] * kLog2E - finite_pivot(stats.x));
  const float scale = stats.y == 0 ? 0 : __fdividef(1, stats.y + sink);
  float values[kCount * kWidth];
  memcpy(values, gathered, sizeof(values));
#pragma unroll
  for (float& value : values) value *= scale;

  const auto gate = [&](const auto* gates) {
#pragma unroll
    for (int i = 0; i < kCount * kWidth; ++i) {
      const int at = i / kWidth * step;
      const float score = column + at < size ? static_cast<float>(gates[at + i % kWidth]) : 0;
      values[i] = __fdividef(values[i], 1 + power_of_two(-kLog2E * score));
    }
  };
  if (const int start = (2 * head + 1) * size + column; p.gates.data != nullptr)
    p.gates.is_half ? gate(element<half>(p.gates, row, start)) : gate(element<float>(p.gates, row, start));

  const auto put = [&](const Activations& own) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Vector result;
      memcpy(&result, values + i * kWidth, sizeof(Vector));
      if (column + i * step >= size) continue;
      kPosts ? post(own, 0, i * step, result) : store(own, 0, i * step, result);
    }
  };
  const int start = head * size + column;
  p.out.is_half ? put({.data = element<half>(p.out, row, start), .is_half = true})
                : put({.data = element<float>(p.out, row, start)});
}

}  // namespace temper::cuda
