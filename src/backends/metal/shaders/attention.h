#pragma once

// What both attention kernels share. They read kFormat (of keys), kSecondFormat (of values), kKeyDim, kValueDim
// and kMode.
//
// The queries that read one KV head are packed into one list, row by row and head by head within a row, so that a
// tile of them reads the cache once.

#include "backends/metal/shaders/kv_cache.h"
#include "backends/metal/shaders/online_softmax.h"

// Positions from `begin` up to `end`.
struct Positions {
  int begin;
  int end;
};

inline bool holds(Positions range, int position) { return position >= range.begin && position < range.end; }

struct Query {
  long index;  // row * heads + head
  int row;
  int head;
  Positions visible;
};

inline Query query_at(constant AttentionArguments& args, Sequence sequence, int step, int head) {
  const int row = sequence.first_row + step;
  const int end = sequence.kv_length - (args.mask_stride > 0 ? 0 : sequence.row_count - 1 - step);
  return {long(row) * args.heads + head, row, head, {args.window > 0 ? max(end - args.window, 0) : 0, end}};
}

inline int packed_queries(constant AttentionArguments& args, Sequence sequence) {
  return sequence.row_count * (args.heads / args.kv_heads);
}

// Entries past the end of the list read as the last one.
inline Query packed_query(constant AttentionArguments& args, Sequence sequence, int kv_head, int entry) {
  const int group = args.heads / args.kv_heads;
  entry = min(entry, packed_queries(args, sequence) - 1);
  return query_at(args, sequence, entry / group, kv_head * group + entry % group);
}

// What any of `count` entries sees. The cache may hold NaN elsewhere, so nothing else is read.
inline Positions seen_by(constant AttentionArguments& args, Sequence sequence, int first_entry, int count) {
  return {packed_query(args, sequence, 0, first_entry).visible.begin,
          packed_query(args, sequence, 0, first_entry + count - 1).visible.end};
}

// The keys or the values of one head, for a run of positions within one page.
struct CacheRun {
  device const uchar* first;
  int row_bytes;
  RowType type;
};

inline CacheRun cache_run(device const uchar* cache, long row, int format, int width) {
  const int row_bytes = int(format_row_bytes(format, width));
  return {cache + row * row_bytes, row_bytes, {format, width, false}};
}

inline CacheRun key_run(device const uchar* cache, long row) { return cache_run(cache, row, kFormat, kKeyDim); }

inline CacheRun value_run(device const uchar* cache, long row) {
  return cache_run(cache, row, kSecondFormat, kMode == kCacheLatent ? kKeyDim : kValueDim);
}

inline Sixteen load_cached(CacheRun run, int key, int group) {
  return load_elements(run.type, run.first + key * run.row_bytes, group);
}

inline long cache_row_at(
    constant AttentionArguments& args, Sequence sequence, device const int* pages, int kv_head, int position) {
  return cache_row(pages[sequence.first_page + position / kPagePositions], args.kv_heads, kv_head,
                   position % kPagePositions);
}

// The keys that one query sees, and its row of the mask, if there is one.
struct Sight {
  Positions visible;
  device const float* mask;
};

inline Sight sight_of(constant AttentionArguments& args, Query query, device const float* mask) {
  return {query.visible, mask + query.row * args.mask_stride};
}

inline float masked_score(constant AttentionArguments& args, float product, Sight sight, int position) {
  if (!holds(sight.visible, position)) return -INFINITY;
  float score = product * args.scale;
  if (args.softcap > 0.0F) score = args.softcap * precise::tanh(score / args.softcap);
  return args.mask_stride > 0 ? score + sight.mask[position] : score;
}

// What one column of a query's result is multiplied by.
inline float gate_of(constant AttentionArguments& args, Query query, device const float* gates, int column) {
  if (args.gate_stride == 0) return 1.0F;
  return sigmoid(gates[query.row * args.gate_stride + (2 * query.head + 1) * kValueDim + column]);
}
