// Flash attention for prompts, on simdgroup matrices. Each of kSimdgroups simdgroups owns 8 packed queries, and keeps
// their scores, softmax and result in registers. The threadgroup decodes kKeys keys into threadgroup memory, and then
// their values into the same place: that is how keys of 576 fit in 32 KB.
//
// Grid: tiles of packed queries, slices of the values times KV heads, sequences.

#include "backends/metal/shaders/attention.h"
#include "backends/metal/shaders/tile.h"

// Wider queries are read again from the device's cache at each tile, and leave their registers to the result.
constant constexpr int kHeldQueryPatches = 16;

// Decodes `groups` groups of each key's row, with zeros for the keys that are not live.
inline void stage_run(
    Tile tile, bool transposed, CacheRun run, int first_group, int groups, Positions live, int thread_index) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int job = thread_index; job < kKeys * groups; job += kSimdgroups * kSimdWidth) {
    const int key = transposed ? job % kKeys : job / groups;
    const int group = transposed ? job / kKeys : job % groups;
    Sixteen elements = {};
    if (holds(live, key)) elements = load_cached(run, key, first_group + group);
    if (transposed) {
      put_in_column(tile, 16 * group, key, elements);
    } else {
      put_in_row(tile, key, 16 * group, elements);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

HOT void add_scores(Patch query, Tile keys, int depth, int lane, thread simdgroup_float8x8* products) {
  UNROLLED(k, kKeys / 8, 4) add_product(products[k], query, get_patch(keys, 8 * depth, 8 * k, lane));
}

// Turns products into weights, and returns the factor for the result so far.
inline float weigh_scores(constant AttentionArguments& args,
                          Sight sight,
                          int first_position,
                          thread OnlineSoftmax& softmax,
                          thread Patch* scores) {
  float largest = -INFINITY;
  UNROLLED(k, kKeys / 8, 4) {
    UNROLLED(e, 2, 2) {
      scores[k][e] = masked_score(args, scores[k][e], sight, first_position + 8 * k + e);
      largest = fmax(largest, scores[k][e]);
    }
  }
  const float factor = raise_largest(softmax, patch_row_max(largest));
  UNROLLED(k, kKeys / 8, 4) {
    scores[k] = exp(scores[k] - softmax.largest);
    softmax.total += scores[k].x + scores[k].y;
  }
  return factor;
}

kernel void attention_tiled(constant AttentionArguments& args [[buffer(0)]],
                            device const float* queries [[buffer(1)]],
                            device const uchar* key_cache [[buffer(2)]],
                            device const uchar* value_cache [[buffer(3)]],
                            device const Sequence* sequences [[buffer(4)]],
                            device const int* pages [[buffer(5)]],
                            device const float* sinks [[buffer(6)]],
                            device const float* mask [[buffer(7)]],
                            device const float* gates [[buffer(8)]],
                            device float* out [[buffer(9)]],
                            threadgroup uchar* shared [[threadgroup(0)]],
                            uint3 block [[threadgroup_position_in_grid]],
                            uint thread_index [[thread_index_in_threadgroup]]) {
  const Sequence sequence = sequences[block.z];
  const int entries = packed_queries(args, sequence);
  const int first_entry = int(block.x) * 8 * kSimdgroups;
  if (first_entry >= entries) return;
  const Positions seen = seen_by(args, sequence, first_entry, 8 * kSimdgroups);
  const int kv_head = int(block.y) % args.kv_heads;
  const int columns = kValueDim / value_slices(kValueDim);
  const int first_column = int(block.y) / args.kv_heads * columns;

  const int lane = int(thread_index) % kSimdWidth;
  const int own_entry = first_entry + int(thread_index) / kSimdWidth * 8;
  const Positions own_seen = seen_by(args, sequence, own_entry, 8);
  const Query query = packed_query(args, sequence, kv_head, own_entry + patch_row(lane));
  device const Patch* query_patches = (device const Patch*)(queries + query.index * kKeyDim + patch_column(lane));
  const int held_patches = kKeyDim / 8 <= kHeldQueryPatches ? kKeyDim / 8 : 0;
  Patch held[kHeldQueryPatches];
  UNROLLED(depth, held_patches, kHeldQueryPatches) held[depth] = query_patches[4 * depth];

  const Tile keys = make_tile(shared, kFormat, kKeys);            // [depth][key]
  const Tile values = make_tile(shared, kSecondFormat, columns);  // [key][column]
  OnlineSoftmax softmax = empty_softmax();                        // `total` is this lane's share.
  simdgroup_float8x8 result[32];
  UNROLLED(c, columns / 8, 32) result[c] = as_matrix(float2(0.0F));
  for (int start = seen.begin / kKeys * kKeys; start < seen.end; start += kKeys) {
    const Positions live = {seen.begin - start, seen.end - start};  // Within the tile.
    const long row = cache_row_at(args, sequence, pages, kv_head, start);
    const bool wanted = own_entry < entries && start < own_seen.end && start + kKeys > own_seen.begin;

    stage_run(keys, true, key_run(key_cache, row), 0, kKeyDim / 16, live, int(thread_index));
    simdgroup_float8x8 products[4];
    UNROLLED(k, kKeys / 8, 4) products[k] = as_matrix(float2(0.0F));
    if (wanted) {
      UNROLLED(depth, held_patches, kHeldQueryPatches) add_scores(held[depth], keys, depth, lane, products);
      for (int depth = held_patches; depth < kKeyDim / 8; ++depth) {
        add_scores(query_patches[4 * depth], keys, depth, lane, products);
      }
    }

    stage_run(values, false, value_run(value_cache, row), first_column / 16, columns / 16, live, int(thread_index));
    if (!wanted) continue;
    Patch scores[4];
    UNROLLED(k, kKeys / 8, 4) scores[k] = as_patch(products[k]);
    const float factor = weigh_scores(args, sight_of(args, query, mask), start + patch_column(lane), softmax, scores);
    UNROLLED(c, columns / 8, 32) {
      result[c] = as_matrix(as_patch(result[c]) * factor);
      UNROLLED(k, kKeys / 8, 4) add_product(result[c], scores[k], get_patch(values, 8 * k, 8 * c, lane));
    }
  }

  const OnlineSoftmax keys_alone = {softmax.largest, patch_row_sum(softmax.total)};
  if (own_entry + patch_row(lane) >= entries) return;
  OnlineSoftmax all = keys_alone;
  if (args.has_sinks) absorb(all, {sinks[query.head], 1.0F});
  const float factor = exp(keys_alone.largest - all.largest) * normaliser(all);
  const int column = first_column + patch_column(lane);
  device Patch* target = (device Patch*)(out + query.index * kValueDim + column);
  UNROLLED(c, columns / 8, 32) {
    Patch pair = as_patch(result[c]);
    UNROLLED(e, 2, 2) pair[e] *= factor * gate_of(args, query, gates, column + 8 * c + e);
    target[4 * c] = pair;
  }
}
