// A simdgroup owns one query, key or value head of one row, and holds it in threadgroup memory while it is normalised,
// turned and encoded. Reads kFormat (of keys), kSecondFormat (of values), kKeyDim and kValueDim.
//
// Grid: runs of heads, rows.

#include "backends/metal/shaders/kv_cache.h"

inline void normalise_head(threadgroup float* head, int width, device const float* gain, float epsilon, int lane) {
  float squares = 0.0F;
  for (int i = lane; i < width; i += kSimdWidth) squares = fma(head[i], head[i], squares);
  const float scale = rsqrt(simd_sum(squares) / float(width) + epsilon);
  for (int i = lane; i < width; i += kSimdWidth) head[i] = head[i] * scale * gain[i];
}

inline void turn_head(constant RopeStoreArguments& args,
                      threadgroup float* head,
                      device const float* frequencies,
                      int position,
                      int lane) {
  for (int pair = lane; pair < args.pairs; pair += kSimdWidth) {
    // Angles reach 10^5 radians, where the fast functions have no correct digit.
    const float angle = float(position) * frequencies[pair];
    const float cosine = precise::cos(angle) * args.magnitude;
    const float sine = precise::sin(angle) * args.magnitude;
    const int first = args.adjacent ? 2 * pair : pair;
    const int second = first + (args.adjacent ? 1 : args.pairs);
    const float2 before = float2(head[first], head[second]);
    head[first] = fma(before.x, cosine, -before.y * sine);
    head[second] = fma(before.x, sine, before.y * cosine);
  }
}

kernel void rope_store(constant RopeStoreArguments& args [[buffer(0)]],
                       device const float* queries [[buffer(1)]],
                       device const float* keys [[buffer(2)]],
                       device const float* values [[buffer(3)]],
                       device const float* query_gain [[buffer(4)]],
                       device const float* key_gain [[buffer(5)]],
                       device const float* frequencies [[buffer(6)]],
                       device const int* positions [[buffer(7)]],
                       device const int* slots [[buffer(8)]],
                       device uchar* key_cache [[buffer(9)]],
                       device uchar* value_cache [[buffer(10)]],
                       device float* out [[buffer(11)]],
                       threadgroup float* heads [[threadgroup(0)]],
                       uint2 block [[threadgroup_position_in_grid]],
                       uint thread_index [[thread_index_in_threadgroup]]) {
  const int lane = int(thread_index) % kSimdWidth;
  const int simdgroup = int(thread_index) / kSimdWidth;
  const long row = block.y;
  const int slot = slots[row];
  const int job = int(block.x) * (kThreadgroupThreads / kSimdWidth) + simdgroup;
  const int kind = job < args.heads ? 0 : 1 + (job - args.heads) / args.kv_heads;  // Query, key or value.
  if (kind > 2 || (kind > 0 && slot < 0)) return;
  const int index = kind == 0 ? job : (job - args.heads) % args.kv_heads;
  const int width = kind == 2 ? kValueDim : kKeyDim;

  threadgroup float* head = heads + simdgroup * max(kKeyDim, kValueDim);
  device const float* source = (kind == 0 ? queries : kind == 1 ? keys : values) + row * args.strides[kind];
  for (int i = lane; i < width; i += kSimdWidth) head[i] = source[index * (kind == 0 ? args.head_size : width) + i];
  if (args.has_gain[kind]) normalise_head(head, kKeyDim, kind == 0 ? query_gain : key_gain, args.epsilon, lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  if (kind < 2) turn_head(args, head, frequencies, positions[row], lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  const long target = cache_row(slot / kPagePositions, args.kv_heads, index, slot % kPagePositions);
  if (kind == 0) {
    for (int i = lane; i < width; i += kSimdWidth) out[(row * args.heads + index) * width + i] = head[i];
  } else if (kind == 1) {
    store_head(kFormat, key_cache, target, head, kKeyDim, lane);
  } else {
    store_head(kSecondFormat, value_cache, target, head, kValueDim, lane);
  }
}

// For latent attention. The last job of a row is its cache entry, and only the end of each head turns.
kernel void latent_store(constant RopeStoreArguments& args [[buffer(0)]],
                         device const float* queries [[buffer(1)]],
                         device const float* entries [[buffer(2)]],
                         device const float* gain [[buffer(3)]],
                         device const float* frequencies [[buffer(4)]],
                         device const int* positions [[buffer(5)]],
                         device const int* slots [[buffer(6)]],
                         device uchar* cache [[buffer(7)]],
                         device float* out [[buffer(8)]],
                         threadgroup float* heads [[threadgroup(0)]],
                         uint2 block [[threadgroup_position_in_grid]],
                         uint thread_index [[thread_index_in_threadgroup]]) {
  const int lane = int(thread_index) % kSimdWidth;
  const int simdgroup = int(thread_index) / kSimdWidth;
  const long row = block.y;
  const int job = int(block.x) * (kThreadgroupThreads / kSimdWidth) + simdgroup;
  const bool is_query = job < args.heads;
  if (!is_query && (job > args.heads || slots[row] < 0)) return;
  const int width = is_query ? args.head_size : kKeyDim;

  threadgroup float* head = heads + simdgroup * max(kKeyDim, args.head_size);
  device const float* source =
      is_query ? queries + row * args.strides[0] + job * width : entries + row * args.strides[1];
  for (int i = lane; i < width; i += kSimdWidth) head[i] = source[i];
  if (!is_query && args.has_gain[1]) normalise_head(head, kValueDim, gain, args.epsilon, lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);
  turn_head(args, head + width - 2 * args.pairs, frequencies, positions[row], lane);
  simdgroup_barrier(mem_flags::mem_threadgroup);

  if (is_query) {
    for (int i = lane; i < width; i += kSimdWidth) out[(row * args.heads + job) * width + i] = head[i];
  } else {
    store_head(kFormat, cache, slots[row], head, kKeyDim, lane);
  }
}
