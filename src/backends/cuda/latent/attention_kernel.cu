// Attention on a latent cache.
//
// A block owns one split of a sequence's pages, for one or two tiles of queries: all heads share each entry, and
// so do drafted rows. A slab comes to shared memory once, as it is stored, and serves as keys and then as values.
// A tile's queries and results are too large for one warp, so each page has three steps, each divided another way:
//
//   scores   a warp holds half the elements of one tile's queries, and takes some of the page's keys
//   softmax  half a warp takes one query of each tile
//   values   a warp owns 64 columns of the results of all tiles, so that each value is decoded once
//
// A query meets the same operations in the same order however many tiles its block has.

#include "backends/cuda/attention/merge.cuh"
#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/latent/params.h"

namespace temper::cuda {
namespace {

constexpr int kStepKeys = 16;
constexpr int kHalfBlocks = kEntrySize / kBlockElements / 2;
constexpr int kWarpBlocks = kLatentSize / kBlockElements / kLatentWarps;
constexpr int kQueryLanes = kLatentWarps * kWarpLanes / kQueryTile;

template <int kTiles>
class LatentBlock {
 public:
  using Exchange = LatentExchange<kTiles * kQueryTile>;

  TEMPER_DEVICE_INLINE LatentBlock(const AttentionParams& p, const QuerySet& set, int first_query)
      : p_(p),
        set_(set),
        first_query_(first_query),
        warp_(warp_index()),
        earliest_(set.position(first_query)),
        latest_(set.position(first_query + kTiles * kQueryTile - 1)) {
#pragma unroll
    for (float& max : maxima_) max = -kInfinity;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = first_query + score_tile() * kQueryTile + 8 * r + quad_index();
      const int column = set.head(query) * kEntrySize + score_half() * kEntrySize / 2;
      const auto* pairs =
          reinterpret_cast<const uint32_t*>(element<half>(p.queries, set.row(query), column)) + quad_lane();
#pragma unroll
      for (int i = 0; i < 4 * kHalfBlocks; ++i) queries_[i / 2].pairs[i % 2 * 2 + r] = pairs[4 * i];
    }
  }

  template <class Reader>
  TEMPER_DEVICE_INLINE void score(const Reader& reader) const {
    const int own_first = warp_ / 2 / kTiles * kTiles * kStepKeys;
#pragma unroll 1
    for (int first = own_first; first < own_first + kTiles * kStepKeys; first += kStepKeys) {
      float sums[4][4] = {};  // Four chains keep the tensor cores busy: [2 * (step % 2) + the keys' half].
#pragma unroll
      for (int block = 0; block < kHalfBlocks; ++block) {
        uint32_t keys[2][4];
        reader.template load_fragments<false>(keys, first, score_half() * kHalfBlocks + block);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          mma(sums[i], queries_[2 * block + i / 2], keys[i % 2][i / 2 * 2], keys[i % 2][i / 2 * 2 + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int h = i / 2;
        const int r = i % 2;
        float* row = exchange().scores[score_half()][score_tile() * kQueryTile + 8 * r + quad_index()];
        *reinterpret_cast<float2*>(row + first + 8 * h + 2 * quad_lane()) = {
            sums[h][2 * r] + sums[2 + h][2 * r], sums[h][2 * r + 1] + sums[2 + h][2 * r + 1]};
      }
    }
  }

  // As in OnlineSoftmax, a page that is all masked changes nothing by one bit.
  TEMPER_DEVICE_INLINE void soften(int page_start) {
    const int key = threadIdx.x % kQueryLanes * 4;
    float scores[kTiles][4];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float4 a = *reinterpret_cast<const float4*>(&exchange().scores[0][softmax_query(tile)][key]);
      const float4 b = *reinterpret_cast<const float4*>(&exchange().scores[1][softmax_query(tile)][key]);
      const float sums[] = {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[tile][i] = sums[i];
    }
    if (p_.cap_scale != 0) {
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        scores[i / 4][i % 4] = 1 - __fdividef(2, 1 + __expf(2 * p_.cap_scale * scores[i / 4][i % 4]));
      }
    }
    if (page_start + kSlabPositions - 1 > earliest_ || latest_ - page_start >= p_.window) {
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        // A later key wraps round to a huge age.
        const unsigned age = set_.position(first_query_ + softmax_query(i / 4)) - (page_start + key + i % 4);
        if (age >= p_.window) scores[i / 4][i % 4] = -kInfinity;
      }
    }

#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float (&own)[4] = scores[tile];
      const float page_largest = warp_reduce<kQueryLanes>(fmaxf(fmaxf(own[0], own[1]), fmaxf(own[2], own[3])), Max{});
      const float largest = fmaxf(maxima_[tile], page_largest * p_.log2_scale);
      const float pivot = pivot_of(largest);
      const float factor = largest == maxima_[tile] ? 1 : power_of_two(maxima_[tile] - pivot);
      maxima_[tile] = largest;
#pragma unroll
      for (float& score : own) score = power_of_two(fmaf(score, p_.log2_scale, -pivot));
      sums_[tile] = fmaf(sums_[tile], factor, (own[0] + own[1]) + (own[2] + own[3]));
      *reinterpret_cast<uint2*>(&exchange().weights[softmax_query(tile)][key]) =
          pack_halves(float4{own[0], own[1], own[2], own[3]});
      if (key == 0) exchange().factors[softmax_query(tile)] = factor;
    }
  }

  TEMPER_DEVICE_INLINE void rescale() {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float* own = exchange().factors + tile * kQueryTile + quad_index();
      const float factors[] = {own[0], own[8]};
      if (!__any_sync(kAllLanes, factors[0] != 1 || factors[1] != 1)) continue;
#pragma unroll
      for (int i = 0; i < 16 * kWarpBlocks; ++i) values_[tile][i] *= factors[i / 2 % 2];
    }
  }

  template <class Reader>
  TEMPER_DEVICE_INLINE void gather(const Reader& reader, int page_start) {
    const int lane = lane_index();
    const int end = min(latest_ + 1 - page_start, kSlabPositions);
#pragma unroll 1
    for (int first = 0; first < end; first += kStepKeys) {
      // Cells past the sequence's end may hold NaN, which a weight of zero would not remove.
      const int live = end - first - 2 * quad_lane();
      const auto mask = [&](int h) { return live > 8 * h + 1 ? 0xFFFFFFFFU : live > 8 * h ? 0xFFFFU : 0U; };
      const uint32_t masks[] = {mask(0), mask(1)};
      FragmentA weights[kTiles];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        load_matrices(weights[tile].pairs,
                      shared_address(&exchange().weights[tile * kQueryTile + lane % 16][first + lane / 16 * 8]));
      }
#pragma unroll
      for (int block = 0; block < kWarpBlocks; ++block) {
        uint32_t pairs[2][4];
        reader.template load_fragments<true>(pairs, first, warp_ % kLatentWarps * kWarpBlocks + block);
#pragma unroll
        for (int i = 0; i < 4 * kTiles; ++i) {
          const int j = i / kTiles;
          mma(&values_[i % kTiles][16 * block + 4 * j], weights[i % kTiles], pairs[0][j] & masks[0],
              pairs[1][j] & masks[1]);
        }
      }
    }
  }

  TEMPER_DEVICE_INLINE void finish(const VectorParams& params, int split) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float sum = warp_reduce<kQueryLanes>(sums_[tile], Sum{});
      if (threadIdx.x % kQueryLanes == 0) exchange().stats[softmax_query(tile)] = {maxima_[tile], sum};
    }
    __syncthreads();

    // Neighbouring lanes trade, so that each has four columns of one query in place of two of two.
    const bool odd = quad_lane() % 2 != 0;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int query = tile * kQueryTile + (odd ? 8 : 0) + quad_index();
      const float2 stats = exchange().stats[query];
#pragma unroll
      for (int i = 0; i < 4 * kWarpBlocks; ++i) {
        const float* v = &values_[tile][4 * i];
        const float2 traded = shuffle_xor(float2{odd ? v[0] : v[2], odd ? v[1] : v[3]}, 1);
        const Partial partial{odd ? float4{traded.x, traded.y, v[2], v[3]} : float4{v[0], v[1], traded.x, traded.y},
                              stats};
        const Piece piece(params, set_, first_query_ + query,
                          warp_ * kWarpBlocks * kBlockElements + 8 * i + quad_lane() / 2 * 4);
        if (first_query_ + query < set_.count)
          params.splits == 1 ? piece.finish(partial) : piece.store_split(split, partial);
      }
    }
  }

 private:
  static TEMPER_DEVICE_INLINE Exchange& exchange() { return *reinterpret_cast<Exchange*>(dynamic_shared_memory()); }
  static TEMPER_DEVICE_INLINE int softmax_query(int tile) { return tile * kQueryTile + threadIdx.x / kQueryLanes; }
  TEMPER_DEVICE_INLINE int score_half() const { return warp_ % 2; }
  TEMPER_DEVICE_INLINE int score_tile() const { return warp_ / 2 % kTiles; }

  const AttentionParams& p_;
  const QuerySet& set_;
  int first_query_;
  unsigned warp_;
  int earliest_;  // Of the queries' positions.
  int latest_;
  FragmentA queries_[2 * kHalfBlocks];
  float values_[kTiles][16 * kWarpBlocks] = {};
  float maxima_[kTiles];
  float sums_[kTiles] = {};  // This lane's share.
};

template <int kTiles>
__global__ void __launch_bounds__(kLatentWarps* kWarpLanes, 1)
    latent_attention(const __grid_constant__ VectorParams params) {
  __shared__ Barrier filled[kLatentMaxStages];
  const AttentionParams& p = params.attention;
  let_next_kernel_start();

  // The longest work is dealt out first: the last queries, and the last splits.
  const QuerySet set(p, blockIdx.z, 0);
  const int first_query = (gridDim.x - 1 - blockIdx.x) * kTiles * kQueryTile;
  if (first_query >= set.count) return leave_idle();
  int first_page = set.first_page(first_query, p.window);
  int end_page = set.end_page(first_query + kTiles * kQueryTile - 1);
  const int split = params.splits == 1 ? 0 : split_of_page(end_page - 1) - static_cast<int>(blockIdx.y);
  if (params.splits > 1) {
    if (split < split_of_page(first_page)) return leave_idle();
    first_page = max(first_page, split_first_page(split));
    end_page = min(end_page, split_first_page(split + 1));
  }

  // Each warp copies its share of a slab.
  const auto stage_at = [&](int stage) {
    return dynamic_shared_memory() + sizeof(typename LatentBlock<kTiles>::Exchange) + stage * p.keys.slab_bytes;
  };
  const int share = p.keys.slab_bytes / kLatentWarps;
  const int offset = threadIdx.x / kWarpLanes * share;
  const auto page_id = [&](int page) { return p.pages[set.sequence.first_page + min(page, end_page - 1)]; };
  const auto request = [&](int id, int stage) {
    warp_copy<Reuse::Likely>(stage_at(stage) + offset, p.keys.at(id, 0) + offset, share, filled[stage]);
  };
  if (threadIdx.x < p.stages) filled[threadIdx.x].init(kLatentWarps * kWarpCopyArrivals);
  fence_shared_for_async();
  // The cache may not be read until the kernels that write it have ended, but it can start on its way.
  if (lane_index() < min(p.stages, end_page - first_page)) {
    prefetch_bytes(p.keys.at(page_id(first_page + lane_index()), 0) + offset, share);
  }
  __syncthreads();
  wait_for_inputs();
#pragma unroll 1
  for (int stage = 0; stage < min(p.stages, end_page - first_page); ++stage)
    request(page_id(first_page + stage), stage);

  LatentBlock<kTiles> block(p, set, first_query);
  visit_cache_type(p.keys.dtype, [&](auto type) {
    RingCursor cursor;
#pragma unroll 1
    for (int page = first_page; page < end_page; ++page) {
      const int next_id = page_id(page + p.stages);
      const SlabReader<type()> reader(stage_at(cursor.stage), kEntrySize);
      filled[cursor.stage].wait(cursor.parity);
      block.score(reader);
      __syncthreads();
      block.soften(page * kSlabPositions);
      __syncthreads();
      block.rescale();
      block.gather(reader, page * kSlabPositions);
      __syncthreads();
      if (page + p.stages < end_page) request(next_id, cursor.stage);
      cursor.advance(p.stages);
    }
  });
  block.finish(params, split);
}

}  // namespace

Kernel<VectorParams> latent_attention_kernel(int queries) {
  return queries == 16 ? latent_attention<1> : latent_attention<2>;
}

}  // namespace temper::cuda
