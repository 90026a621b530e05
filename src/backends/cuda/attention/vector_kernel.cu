// Attention for a few queries a sequence, where the time goes into reading the cache.
//
// A block owns one split of one KV head's pages, for one or more tiles of queries: all of the group's heads and all
// drafted rows, so that the cache is read once. Slabs come to shared memory as they are stored, and are decoded in
// registers. Four warps share a tile, each with a softmax of its own over one quarter of every page. They merge in
// order, and so do the splits.
//
// Without wgmma, prompts run here too: with one split, and one warp to a tile.

#include "backends/cuda/attention/merge.cuh"
#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/async_copy.cuh"

namespace temper::cuda {
namespace {

constexpr int kStepKeys = 16;

// A warp's tile of queries, and what it has gathered for them.
template <int kSize>
struct QueryTile {
  TEMPER_DEVICE_INLINE QueryTile(const AttentionParams& p, const QuerySet& set, int first) : softmax(set, first) {
    load_queries(queries, p, set, first);
  }

  // Takes in the 16 keys from `first` of a page whose slabs are in shared memory.
  TEMPER_DEVICE_INLINE void attend(const AttentionParams& p, const std::byte* slabs, int page_start, int first,
                                   int kv_length) {
    float scores[8] = {};
    visit_cache_type(p.keys.dtype, [&](auto type) {
      const SlabReader<type()> reader(slabs, p.keys.head_size);
#pragma unroll
      for (int block = 0; block < kSize / kBlockElements; ++block) {
        uint32_t keys[2][4];
        reader.template load_fragments<false>(keys, first, block);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma(&scores[i % 2 * 4], queries[2 * block + i / 2], keys[i % 2][i / 2 * 2], keys[i % 2][i / 2 * 2 + 1]);
      }
    });

    FragmentA weights[1];
    softmax.absorb(p, page_start + first, scores, weights, values);

    // Cells past the sequence's end may hold NaN, which a weight of zero would not remove.
    const int live = kv_length - (page_start + first) - 2 * quad_lane();
    const auto mask = [&](int h) { return live > 8 * h + 1 ? 0xFFFFFFFFU : live > 8 * h ? 0xFFFFU : 0U; };
    const uint32_t masks[] = {mask(0), mask(1)};
    visit_cache_type(p.values.dtype, [&](auto type) {
      const SlabReader<type()> reader(slabs + p.keys.slab_bytes, p.values.head_size);
#pragma unroll
      for (int block = 0; block < kSize / kBlockElements; ++block) {
        uint32_t pairs[2][4];
        reader.template load_fragments<true>(pairs, first, block);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          mma(&values[16 * block + 4 * j], weights[0], pairs[0][j] & masks[0], pairs[1][j] & masks[1]);
      }
    });
  }

  // Writes the first `count` queries' values and statistics.
  TEMPER_DEVICE_INLINE void hand_on(float* results, int count) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float2 stats = softmax.stats(r);
      if (8 * r + quad_index() >= count) continue;
      auto* pairs = reinterpret_cast<float2*>(results + (8 * r + quad_index()) * vector_result_floats(kSize));
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i)
        pairs[4 * i + quad_lane()] = {values[4 * i + 2 * r], values[4 * i + 2 * r + 1]};
      if (quad_lane() == 0) pairs[kSize / 2] = stats;
    }
  }

  FragmentA queries[kSize / 16];
  float values[kSize / 2] = {};
  OnlineSoftmax softmax;
};

// Brings a run of pages through a ring in shared memory. The whole block calls every member; its first warp copies.
class PageStream {
 public:
  TEMPER_DEVICE_INLINE PageStream(const AttentionParams& p, const QuerySet& set, Barrier* filled, int first_page,
                                  int count)
      : p_(p),
        pages_(p.pages + set.sequence.first_page + first_page),
        filled_(filled),
        kv_head_(set.kv_head),
        count_(count) {
    if (threadIdx.x < p.stages) filled[threadIdx.x].init(2 * kWarpCopyArrivals);
    fence_shared_for_async();
    load_page_ids(0);
    // The cache may not be read until the kernel that writes it has ended, but it can start on its way.
    if (threadIdx.x < min(count, p.stages)) {
      prefetch_bytes(p.keys.at(page_id_, kv_head_), p.keys.slab_bytes);
      prefetch_bytes(p.values.at(page_id_, kv_head_), p.values.slab_bytes);
    }
    __syncthreads();
  }

  TEMPER_DEVICE_INLINE void start() {
#pragma unroll 1
    for (int stage = 0; stage < p_.stages; ++stage) request(stage);
  }

  TEMPER_DEVICE_INLINE const std::byte* front() {
    filled_[cursor_.stage].wait(cursor_.parity);
    return slabs(cursor_.stage);
  }

  TEMPER_DEVICE_INLINE void pop() {
    __syncthreads();
    request(cursor_.stage);
    cursor_.advance(p_.stages);
  }

 private:
  TEMPER_DEVICE_INLINE std::byte* slabs(int stage) const {
    return dynamic_shared_memory() + stage * (p_.keys.slab_bytes + p_.values.slab_bytes);
  }

  // A lane to a page.
  TEMPER_DEVICE_INLINE void load_page_ids(int first) {
    if (first + lane_index() < count_) page_id_ = pages_[first + lane_index()];
  }

  TEMPER_DEVICE_INLINE void request(int stage) {
    if (threadIdx.x >= kWarpLanes || requested_ == count_) return;
    const int page = __shfl_sync(kAllLanes, page_id_, requested_++);
    warp_copy<Reuse::Likely>(slabs(stage), p_.keys.at(page, kv_head_), p_.keys.slab_bytes, filled_[stage]);
    warp_copy<Reuse::Likely>(slabs(stage) + p_.keys.slab_bytes, p_.values.at(page, kv_head_), p_.values.slab_bytes,
                             filled_[stage]);
    if (requested_ % kWarpLanes == 0) load_page_ids(requested_);
  }

  const AttentionParams& p_;
  const int32_t* pages_;
  Barrier* filled_;
  RingCursor cursor_;
  int kv_head_;
  int count_;
  int requested_ = 0;
  int page_id_ = 0;
};

template <int kSize>
__global__ void __maxnreg__(kSize > 128 ? 255 : 168) vector_attention(const __grid_constant__ VectorParams params) {
  constexpr int kResultFloats = vector_result_floats(kSize);
  __shared__ Barrier filled[kVectorMaxStages];
  const AttentionParams& p = params.attention;
  let_next_kernel_start();

  // The longest work is dealt out first: the last queries, and the last splits.
  const QuerySet set(p, blockIdx.z, blockIdx.x % p.keys.kv_heads);
  const int block_queries = blockDim.x / kWarpLanes / params.key_warps * kQueryTile;
  const int first_query = (gridDim.x - 1 - blockIdx.x) / p.keys.kv_heads * block_queries;
  const int query_count = min(block_queries, set.count - first_query);
  if (query_count <= 0) return leave_idle();

  const int splits = params.splits;
  int first_page = set.first_page(first_query, p.window);
  int end_page = set.end_page(first_query + query_count - 1);
  const int first_split = splits == 1 ? 0 : split_of_page(first_page);
  const int split_count = splits == 1 ? 1 : split_of_page(end_page - 1) + 1 - first_split;
  if (blockIdx.y >= split_count) return leave_idle();
  const int split = first_split + split_count - 1 - blockIdx.y;
  if (splits > 1) {
    first_page = max(first_page, split_first_page(split));
    end_page = min(end_page, split_first_page(split + 1));
  }

  PageStream stream(p, set, filled, first_page, end_page - first_page);
  wait_for_inputs();
  stream.start();

  const int warp = warp_index();
  const int own_query = warp / params.key_warps * kQueryTile;
  const int own_keys = kSlabPositions / params.key_warps;
  const int own_end = own_query < query_count ? set.position(first_query + own_query + kQueryTile - 1) + 1 : 0;
  QueryTile<kSize> tile(p, set, first_query + own_query);
#pragma unroll 1
  for (int page = first_page; page < end_page; ++page) {
    const std::byte* slabs = stream.front();
    const int first = warp % params.key_warps * own_keys;
#pragma unroll 1
    for (int key = first; key < first + own_keys && page * kSlabPositions + key < own_end; key += kStepKeys) {
      tile.attend(p, slabs, page * kSlabPositions, key, set.sequence.kv_length);
    }
    stream.pop();
  }

  auto* results = reinterpret_cast<float*>(dynamic_shared_memory());  // [warp][query], where the ring was.
  tile.hand_on(results + warp * kQueryTile * kResultFloats, query_count - own_query);
  __syncthreads();

  // From here a thread owns four columns of a query at a time.
  const int column = 4 * threadIdx.x % kSize;
  const int own_first = column < p.values.head_size ? 4 * threadIdx.x / kSize : query_count;
  const int query_step = 4 * blockDim.x / kSize;
  const bool merges_here = splits <= kGroupSplits;
#pragma unroll 1
  for (int query = own_first; query < query_count; query += query_step) {
    const float* first =
        results + (query / kQueryTile * params.key_warps * kQueryTile + query % kQueryTile) * kResultFloats;
    const Partial partial = merge<4>(
        params.key_warps,
        [&](int i) { return *reinterpret_cast<const float2*>(first + i * kQueryTile * kResultFloats + kSize); },
        [&](int i) { return *reinterpret_cast<const float4*>(first + i * kQueryTile * kResultFloats + column); });
    const Piece piece(params, set, first_query + query, column);
    merges_here&& split_count == 1 ? piece.finish(partial) : piece.store_split(split, partial);
  }

  if (!merges_here || split_count == 1) return;
  if (!is_last_to_arrive(params.arrivals + blockIdx.z * gridDim.x + blockIdx.x, split_count)) return;
#pragma unroll 1
  for (int query = own_first; query < query_count; query += query_step) {
    const Piece piece(params, set, first_query + query, column);
    piece.finish(piece.merge_splits(first_split, split_count));
  }
}

}  // namespace

Kernel<VectorParams> vector_attention_kernel(int padded_size) {
  return padded_size == 64 ? vector_attention<64> : padded_size == 128 ? vector_attention<128> : vector_attention<256>;
}

}  // namespace temper::cuda
