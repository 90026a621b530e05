// Attention for a few queries a sequence, where the time goes into reading the cache.
//
// A block owns one split of one KV head's pages, for one or more tiles of queries: all of the group's heads and all
// drafted rows, so that the cache is read once. Slabs come to shared memory as they are stored, and are decoded in
// registers. Four warps share a tile, each with a softmax of its own over one quarter of every page. They merge in
// order, and so do the splits. Queries stay in shared memory, which leaves registers for 16 warps a multiprocessor.
//
// Without wgmma, prompts run here too: with one split, and one warp to a tile.

#include "backends/cuda/attention/rope.cuh"
#include "backends/cuda/attention/walk.cuh"

namespace temper::cuda {
namespace {

constexpr int kStepKeys = 16;

// Orders this thread's writes to global memory before what the copy engine reads there.
TEMPER_DEVICE_INLINE void fence_global_for_async() {
#if TEMPER_HOPPER
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

// A warp's tile of queries, and what it has gathered for them.
template <int kKeySize, int kValueSize>
struct QueryTile {
  TEMPER_DEVICE_INLINE QueryTile(const QuerySet& set, int first, const QueryPlanes<kQueryTile, kKeySize>& planes)
      : own_row(shared_address(&planes.rows[lane_index() / 16][lane_index() % 16])), softmax(set, first) {}

  // Takes in the 16 keys from `first` of a page whose slabs are in shared memory.
  TEMPER_DEVICE_INLINE void attend(const SplitParams& params, const std::byte* stage, int page_start, int first) {
    const AttentionParams& p = params.attention;
    float scores[8] = {};
    visit_cache_type(p.keys.dtype, [&](auto type) {
      const SlabReader<type()> reader(stage, kKeySize);
#pragma unroll
      for (int chunk = 0; chunk < kKeySize / kChunkElements; ++chunk) {
        const SlabChunk keys = reader.keys(first, chunk);
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          FragmentA queries;
          load_matrices(queries.pairs, own_row + (8 * chunk + 2 * step) * kQueryTile * 16);
#pragma unroll
          for (int h = 0; h < 2; ++h)
            mma(&scores[4 * h], queries, keys.pairs[h][2 * step], keys.pairs[h][2 * step + 1]);
        }
      }
    });

    FragmentA weights[1];
    softmax.absorb(p, page_start + first, scores, weights, values);

    const LiveCells live(softmax.latest() + 1 - (page_start + first));
    visit_cache_type(p.values.dtype, [&](auto type) {
      const SlabReader<type()> reader(stage + params.staging.values_at, kValueSize);
#pragma unroll
      for (int chunk = 0; chunk < kValueSize / kChunkElements; ++chunk) {
        const SlabChunk loaded = reader.values(first, chunk, live);
#pragma unroll
        for (int j = 0; j < 8; ++j)
          mma(&values[32 * chunk + 4 * j], weights[0], loaded.pairs[0][j], loaded.pairs[1][j]);
      }
    });
  }

  // Writes the first `count` queries' values and statistics.
  TEMPER_DEVICE_INLINE void hand_on(float* results, int count) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float2 stats = softmax.stats(r);
      if (8 * r + quad_index() >= count) continue;
      auto* pairs = reinterpret_cast<float2*>(results + (8 * r + quad_index()) * vector_result_floats(kValueSize));
#pragma unroll
      for (int i = 0; i < kValueSize / 8; ++i)
        pairs[4 * i + quad_lane()] = {values[4 * i + 2 * r], values[4 * i + 2 * r + 1]};
      if (quad_lane() == 0) pairs[kValueSize / 2] = stats;
    }
  }

  uint32_t own_row;  // Of the queries, for ldmatrix.
  float values[kValueSize / 2] = {};
  OnlineSoftmax softmax;
};

// Does the RopeStore for a sequence's one row. Every block turns its own queries. A block that has the last page also
// stores the new key and value: in the cache, and in the ring if that page was asked for too early to hold them.
template <int kKeySize, int kValueSize>
TEMPER_DEVICE_INLINE void start_with_rope(const VectorParams& params, const Walk& walk, PageStream& stream,
                                          QueryPlanes<kQueryTile, kKeySize>* tiles) {
  if (params.cache_is_settled) stream.start();
  const int row = walk.set.sequence.first_row;
  const int slot = params.rope.slots[row];
  const RowRope<kKeySize> rope(params.rope, row, reinterpret_cast<float2*>(tiles));
  __syncthreads();

  // Tasks below zero are the value and the key, and the rest are queries.
  const int warps = blockDim.x / kWarpLanes;
  const int first_task = warp_index() - (blockIdx.y == 0 && slot >= 0 ? 2 : 0);
  const int first_head = walk.set.head(walk.first_query);
  const auto kind_of = [](int task) {
    return task >= 0 ? HeadKind::Query : task == -1 ? HeadKind::Key : HeadKind::Value;
  };
  const auto head_of = [&](int task) { return task >= 0 ? first_head + task : walk.set.kv_head; };
  wait_for_inputs();
  if (!params.cache_is_settled) stream.start();
#pragma unroll 1
  for (int task = first_task + warps; task < walk.query_count; task += warps)
    rope.prefetch(kind_of(task), head_of(task));

#pragma unroll 1
  for (int task = first_task; task < walk.query_count; task += warps) {
    float elements[kKeySize / kBlockElements];
    rope.load_head(kind_of(task), head_of(task), elements);
    if (task >= 0) {
#pragma unroll
      for (int block = 0; block < kKeySize / kBlockElements; ++block) {
        uint4& plane = tiles[task / kQueryTile].rows[4 * block + lane_index() / 8][task % kQueryTile];
        reinterpret_cast<half*>(&plane)[lane_index() % 8] = to_half(elements[block]);
      }
      continue;
    }
    const bool is_key = kind_of(task) == HeadKind::Key;
    std::byte* staged = stream.back();
    if (staged != nullptr && !is_key) staged += params.split.staging.values_at;
    rope.store_head(kind_of(task), walk.set.kv_head, slot, elements, staged, is_key ? kKeySize : kValueSize);
    if (staged == nullptr) fence_global_for_async();
  }
}

template <int kKeySize, int kValueSize>
__global__ void __maxnreg__(kValueSize > 128 ? 255 : 128)
    vector_attention(const __grid_constant__ VectorParams params) {
  const AttentionParams& p = params.split.attention;
  let_next_kernel_start();
  const int tile_count = blockDim.x / kWarpLanes / params.key_warps;
  const Walk walk(params.split, tile_count * kQueryTile);
  if (walk.is_idle()) return leave_idle();

  auto* tiles = reinterpret_cast<QueryPlanes<kQueryTile, kKeySize>*>(dynamic_shared_memory());
  PageStream stream(params.split, walk, reinterpret_cast<std::byte*>(tiles + tile_count));
  const int warp = warp_index();
  const int own_tile = warp / params.key_warps;
  const int own_count = walk.query_count - own_tile * kQueryTile;
  const int own_keys = kSlabPositions / params.key_warps;
  const int own_first = warp % params.key_warps * own_keys;
  QueryTile<kKeySize, kValueSize> tile(walk.set, walk.first_query + own_tile * kQueryTile, tiles[own_tile]);
  if (params.rope.heads > 0) {
    start_with_rope<kKeySize, kValueSize>(params, walk, stream, tiles);
  } else {
    stream.prefetch();
    wait_for_inputs();
    stage_queries(tiles, p, walk.set, walk.first_query, tile_count * kQueryTile, [&] { stream.start(); });
  }
  __syncthreads();

#pragma unroll 1
  for (int start = walk.first_page * kSlabPositions; start < walk.end_page * kSlabPositions; start += kSlabPositions) {
    const std::byte* stage = stream.front();
    const int end = own_count > 0 ? min(own_first + own_keys, tile.softmax.latest() + 1 - start) : 0;
#pragma unroll 1
    for (int key = own_first; key < end; key += kStepKeys) tile.attend(params.split, stage, start, key);
    stream.pop();
  }

  constexpr int kWarpFloats = kQueryTile * vector_result_floats(kValueSize);
  auto* results = reinterpret_cast<float*>(dynamic_shared_memory());  // [warp][query]
  tile.hand_on(results + warp * kWarpFloats, own_count);
  __syncthreads();
  walk.finish<kValueSize, 1>(params.split, [&](int query, int column) {
    const float* first = results + query / kQueryTile * params.key_warps * kWarpFloats +
                         query % kQueryTile * vector_result_floats(kValueSize);
    return merge<4>(
        params.key_warps, [&](int i) { return *reinterpret_cast<const float2*>(first + i * kWarpFloats + kValueSize); },
        [&](int i) { return *reinterpret_cast<const float4*>(first + i * kWarpFloats + column); });
  });
}

}  // namespace

Kernel<VectorParams> vector_attention_kernel(HeadSizes padded) {
  return for_sizes(padded, [](auto key, auto value) { return &vector_attention<key(), value()>; });
}

}  // namespace temper::cuda
