// Flash attention for a few rows a sequence. A threadgroup owns kQueries packed queries and one split of the keys. Its
// four simdgroups take turns at runs of 32 keys, each with a softmax of its own, and meet only at the end of the split.
// attention_merge then joins the splits.
//
// Splits and runs start at fixed positions, each sum has a fixed order, and a key that a query does not see leaves
// its state untouched. So neither the other queries nor kQueries and kKeys change a query's bits.
//
// Grid: tiles of packed queries, splits times KV heads, sequences.

#include "backends/metal/shaders/attention.h"

constant constexpr int kVectorSimdgroups = kThreadgroupThreads / kSimdWidth;

struct QueryState {
  Sight sight;
  OnlineSoftmax softmax;  // `total` is this lane's share.
  Sixteen sums;           // Of this lane's group of values, over its share of the keys.
};

// Four lanes share four keys, and split their groups. Of a run's 32 keys, kKeys are in registers at a time.
// `products[q]` becomes the product of query q with key number `lane`.
inline void multiply_keys(
    CacheRun keys, Positions live, threadgroup const Sixteen* queries, int lane, thread float* products) {
  const int groups = kKeyDim / 16;
  const int held = kKeys / 8;
  float4 sums[4] = {};  // For each query, a component a key.
  UNROLLED(pass, 4 / held, 4) {
    for (int group = lane % 4; group < groups; group += 4) {
      Sixteen key[4];
      UNROLLED(k, held, 4) {
        key[k] = load_cached(keys, clamp(lane / 4 * 4 + pass * held + k, live.begin, live.end - 1), group);
      }
      UNROLLED(q, kQueries, 4) {
        const Sixteen query = queries[q * groups + group];
        UNROLLED(k, held, 4) sums[q][pass * held + k] += dot16(query, key[k]);
      }
    }
  }
  UNROLLED(q, kQueries, 4) {
    sums[q] += simd_shuffle_xor(sums[q], ushort(1));
    sums[q] += simd_shuffle_xor(sums[q], ushort(2));
    products[q] = sums[q][lane % 4];
  }
}

// A lane owns 16 columns of the values. Where that leaves lanes over, they share out the keys.
inline int lanes_per_value() {
  return kValueDim > 256 ? 32 : kValueDim > 128 ? 16 : kValueDim > 64 ? 8 : kValueDim > 32 ? 4 : 2;
}

inline void add_values(
    CacheRun values, Positions live, threadgroup const float* weights, int lane, thread QueryState* states) {
  const int group = lane % lanes_per_value();
  if (16 * group >= kValueDim) return;
  for (int key = lane / lanes_per_value(); key < live.end; key += kSimdWidth / lanes_per_value()) {
    if (key < live.begin) continue;
    const Sixteen value = load_cached(values, key, group);
    UNROLLED(q, kQueries, 4) {
      const float weight = weights[q * kSimdWidth + key];
      if (weight == 0.0F) continue;
      UNROLLED(i, 4, 4) states[q].sums.parts[i] = fma(float4(weight), value.parts[i], states[q].sums.parts[i]);
    }
  }
}

// Joins one query's states from every lane and simdgroup, and stores the result.
inline void store_partial(QueryState state, threadgroup float* shared, int thread_index, device float* partial) {
  const int lane = thread_index % kSimdWidth;
  const int stride = partial_floats(kValueDim);
  const float total = simd_sum(state.softmax.total);
  for (int step = lanes_per_value(); step < kSimdWidth; step *= 2) {
    UNROLLED(i, 4, 4) state.sums.parts[i] += simd_shuffle_xor(state.sums.parts[i], ushort(step));
  }

  threadgroup float* own = shared + thread_index / kSimdWidth * stride;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (16 * lane < kValueDim) ((threadgroup Sixteen*)own)[lane] = state.sums;
  if (lane == 0) *(threadgroup float2*)(own + kValueDim) = float2(state.softmax.largest, total);
  threadgroup_barrier(mem_flags::mem_threadgroup);

  float4 largest;
  UNROLLED(s, kVectorSimdgroups, 4) largest[s] = shared[s * stride + kValueDim];
  const float4 factors = exp(largest - max_of(largest));
  for (int column = thread_index; column < kValueDim + 2; column += kThreadgroupThreads) {
    float4 sums;
    UNROLLED(s, kVectorSimdgroups, 4) sums[s] = shared[s * stride + column];
    partial[column] = column == kValueDim ? max_of(largest) : sum_of(sums * factors);
  }
}

kernel void attention_vector(constant AttentionArguments& args [[buffer(0)]],
                             device const float* queries [[buffer(1)]],
                             device const uchar* key_cache [[buffer(2)]],
                             device const uchar* value_cache [[buffer(3)]],
                             device const Sequence* sequences [[buffer(4)]],
                             device const int* pages [[buffer(5)]],
                             device const float* mask [[buffer(6)]],
                             device float* partials [[buffer(7)]],
                             threadgroup float* shared [[threadgroup(0)]],
                             uint3 block [[threadgroup_position_in_grid]],
                             uint thread_index [[thread_index_in_threadgroup]]) {
  const Sequence sequence = sequences[block.z];
  const int first_entry = int(block.x) * kQueries;
  const int kv_head = int(block.y) % args.kv_heads;
  const int split = int(block.y) / args.kv_heads;
  if (first_entry >= packed_queries(args, sequence)) return;
  const Positions seen = seen_by(args, sequence, first_entry, kQueries);
  const int end = min(seen.end, split_start(split + 1));
  if (max(seen.begin, split_start(split)) >= end) return;

  // Each simdgroup's weights come first. The queries follow, until store_partial takes their place.
  const int lane = int(thread_index) % kSimdWidth;
  const int simdgroup = int(thread_index) / kSimdWidth;
  threadgroup float* weights = shared + simdgroup * kQueries * kSimdWidth;
  threadgroup float* staged = shared + kQueries * kThreadgroupThreads;
  QueryState states[4];
  UNROLLED(q, kQueries, 4) {
    const Query query = packed_query(args, sequence, kv_head, first_entry + q);
    states[q] = {sight_of(args, query, mask), empty_softmax(), {}};
    for (int i = int(thread_index); i < kKeyDim; i += kThreadgroupThreads) {
      staged[q * kKeyDim + i] = queries[query.index * kKeyDim + i];
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  for (int start = split_start(split) + simdgroup * kSimdWidth; start < end; start += kThreadgroupThreads) {
    const Positions live = {max(seen.begin - start, 0), min(end - start, kSimdWidth)};  // Within the run.
    if (live.begin >= live.end) continue;
    const long row = cache_row_at(args, sequence, pages, kv_head, start);
    float products[4];
    multiply_keys(key_run(key_cache, row), live, (threadgroup const Sixteen*)staged, lane, products);

    simdgroup_barrier(mem_flags::mem_threadgroup);
    UNROLLED(q, kQueries, 4) {
      const float score = masked_score(args, products[q], states[q].sight, start + lane);
      const float factor = raise_largest(states[q].softmax, simd_max(score));
      const float weight = exp(score - states[q].softmax.largest);
      states[q].softmax.total += weight;
      weights[q * kSimdWidth + lane] = weight;
      UNROLLED(i, 4, 4) states[q].sums.parts[i] *= factor;
    }
    simdgroup_barrier(mem_flags::mem_threadgroup);
    add_values(value_run(value_cache, row), live, weights, lane, states);
  }

  UNROLLED(q, kQueries, 4) {
    if (first_entry + q >= packed_queries(args, sequence)) continue;
    const long index = packed_query(args, sequence, kv_head, first_entry + q).index * args.splits + split;
    store_partial(states[q], staged, int(thread_index), partials + index * partial_floats(kValueDim));
  }
}

// A simdgroup owns one query, and adds up the splits that it sees, in order.
//
// Grid: heads, rows of a sequence, sequences.
kernel void attention_merge(constant AttentionArguments& args [[buffer(0)]],
                            device const float* partials [[buffer(1)]],
                            device const Sequence* sequences [[buffer(2)]],
                            device const float* sinks [[buffer(3)]],
                            device const float* gates [[buffer(4)]],
                            device uchar* out [[buffer(5)]],
                            uint3 block [[threadgroup_position_in_grid]],
                            uint lane [[thread_index_in_threadgroup]]) {
  const Sequence sequence = sequences[block.z];
  if (int(block.y) >= sequence.row_count) return;
  const Query query = query_at(args, sequence, int(block.y), int(block.x));
  const int first_split = split_of(query.visible.begin);
  const int splits = split_of(query.visible.end - 1) + 1 - first_split;
  const int stride = partial_floats(kValueDim);
  device const float* first = partials + (query.index * args.splits + first_split) * stride;

  OnlineSoftmax own = empty_softmax();
  if (args.has_sinks && lane == 0) absorb(own, {sinks[query.head], 1.0F});
  for (int split = int(lane); split < splits; split += kSimdWidth) {
    absorb(own, {first[split * stride + kValueDim], first[split * stride + kValueDim + 1]});
  }
  raise_largest(own, simd_max(own.largest));
  const OnlineSoftmax all = {own.largest, simd_sum(own.total)};

  for (int column = 4 * int(lane); column < kValueDim; column += 4 * kSimdWidth) {
    float4 sums = float4(0.0F);
    for (int split = 0; split < splits; ++split) {
      device const float* partial = first + split * stride;
      sums = fma(*(device const float4*)(partial + column), float4(exp(partial[kValueDim] - all.largest)), sums);
    }
    UNROLLED(e, 4, 4) sums[e] *= normaliser(all) * gate_of(args, query, gates, column + e);
    store4(kFormatF32, out, query.index * kValueDim + column, sums);
  }
}
