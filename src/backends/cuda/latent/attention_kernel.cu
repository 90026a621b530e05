// Attention on a latent cache.
//
// A block owns one split of a sequence's pages, for 16, 32 or 64 queries: all heads share each entry, and so do drafted
// rows. A slab comes to shared memory once, as it is stored, and serves as keys and then as values. Both products are
// transposed: the cache, decoded in registers, is their left operand, and the queries are their columns, read from
// shared memory. So few queries waste no rows, and any cache type will do. wgmma reads f16 for itself.
//
//   scores   a warpgroup takes half of the queries, and each of its warps 16 of the page's keys
//   values   a warp owns 64 elements of the results of all the queries
//
// A query meets the same operations in the same order however many others its block has.

#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/attention/walk.cuh"
#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/latent/params.h"

namespace temper::cuda {
namespace {

// Core matrices, with the bytes between neighbours along the sum and across it.
struct SharedOperand {
  const std::byte* start;
  int stride_along;
  int stride_across;
};

// A warpgroup's products, with wgmma or else warp by warp. The right operand is f16 in shared memory, in core matrices
// of 8 rows of 16 bytes. Those rows are its columns or, if it is transposed, lie along the sum.
template <bool kWgmma, int kColumns, bool kTransposed, int kStrideAlong, int kStrideAcross>
struct Products {
  // Adds left times the right operand's `step`-th 16 rows.
  TEMPER_DEVICE_INLINE void add(float* sums, const FragmentA& left, int step) const {
    if constexpr (kWgmma) {
#if TEMPER_HOPPER
      const auto matrix = SharedMatrix::of_core_matrices(right, kStrideAlong, kStrideAcross);
      wgmma<kColumns, kTransposed ? Contiguous::AlongN : Contiguous::AlongK>(sums, left,
                                                                             matrix.advanced(2 * step * kStrideAlong));
#endif
    } else {
#pragma unroll
      for (int tile = 0; tile < kColumns / 8; ++tile) {
        const std::byte* core = static_cast<const std::byte*>(right) + 2 * step * kStrideAlong + tile * kStrideAcross;
        const auto pair = [&](int half) {
          const uint32_t loaded = reinterpret_cast<const uint32_t*>(core + half * kStrideAlong)[lane_index()];
          return kTransposed ? transposed(loaded) : loaded;
        };
        mma(sums + 4 * tile, left, pair(0), pair(1));
      }
    }
  }

  // Adds left times the whole right operand, for each of kTiles sums. Each tile of left starts a plane after the last.
  template <int kSteps, int kTiles>
  TEMPER_DEVICE_INLINE void add_from_shared([[maybe_unused]] float (&sums)[kTiles][kColumns / 2],
                                            [[maybe_unused]] const SharedOperand& left) const {
#if TEMPER_HOPPER
    const auto a = SharedMatrix::of_core_matrices(left.start, left.stride_along, left.stride_across);
    const auto b = SharedMatrix::of_core_matrices(right, kStrideAlong, kStrideAcross);
    keep_in_registers(sums);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kSteps * kTiles; ++i) {
      const int step = i / kTiles;
      wgmma<kColumns, kTransposed ? Contiguous::AlongN : Contiguous::AlongK>(
          sums[i % kTiles], a.advanced(2 * step * left.stride_along + i % kTiles * kPlaneBytes),
          b.advanced(2 * step * kStrideAlong));
    }
    wgmma_commit();
    wgmma_wait<0>();
    keep_in_registers(sums);
#endif
  }

  // For each round: load(round, left) makes four fragments, and use(round, left) adds their products to `sums`. With
  // wgmma, one round's are made while the round before runs.
  template <int kRounds, class Sums, class Load, class Use>
  static TEMPER_DEVICE_INLINE void run([[maybe_unused]] Sums& sums, Load load, Use use) {
    FragmentA left[2][4];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      load(round, left[round % 2]);
      if constexpr (!kWgmma) use(round, left[round % 2]);
#if TEMPER_HOPPER
      if constexpr (kWgmma) {
        if (round == 0) keep_in_registers(sums);
        keep_in_registers(left[round % 2]);
        wgmma_begin();
        use(round, left[round % 2]);
        wgmma_commit();
        round + 1 < kRounds ? wgmma_wait<1>() : wgmma_wait<0>();
        if (round > 0) keep_in_registers(left[(round - 1) % 2]);
        if (round + 1 == kRounds) keep_in_registers(sums);
      }
#endif
    }
  }

  const void* right;
};

template <int kQueries, bool kWgmma>
class LatentBlock {
 public:
  TEMPER_DEVICE_INLINE LatentBlock(const AttentionParams& p, const Walk& walk)
      : p_(p),
        walk_(walk),
        warp_(warp_index()),
        earliest_(walk.set.position(walk.first_query)),
        latest_(walk.set.position(walk.first_query + kQueries - 1)) {
#pragma unroll
    for (float& pivot : pivots_) pivot = -kInfinity;
  }

  static TEMPER_DEVICE_INLINE LatentShared<kQueries>& shared() {
    return *reinterpret_cast<LatentShared<kQueries>*>(dynamic_shared_memory());
  }

  TEMPER_DEVICE_INLINE void attend(const std::byte* slab, int page_start) {
    // Found afresh, or the compiler would keep every step's descriptor in a register.
    const int warpgroup = warp_index() / 4;
    const Queries queries{&shared().queries.rows[0][warpgroup * kQueries / 2]};
    const Weights weights{shared().weights};
    const bool is_direct = kWgmma && p_.keys.dtype == DType::F16;

    float scores[1][2 * kOwnQueries] = {};
    visit_cache_type(p_.keys.dtype, [&](auto type) {
      if constexpr (kWgmma && type() == DType::F16) {
        queries.template add_from_shared<kEntrySize / 16>(scores, {slab, kPlaneBytes, 128});
      } else {
        score(SlabReader<type()>(slab, kEntrySize), queries, scores[0]);
      }
    });
    soften(scores[0], page_start);
    if (is_direct && page_start + kSlabPositions - 1 <= latest_) {
      if constexpr (kWgmma)
        weights.template add_from_shared<4>(values_, {slab + 32 * warpgroup * kPlaneBytes, 128, 4 * kPlaneBytes});
      return;
    }
    visit_cache_type(p_.keys.dtype,
                     [&](auto type) { gather(SlabReader<type()>(slab, kEntrySize), weights, page_start); });
  }

  TEMPER_DEVICE_INLINE void finish(const SplitParams& params) const {
    auto* results = reinterpret_cast<float (*)[kLatentResultFloats]>(dynamic_shared_memory());
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      results[score_query(q)][kLatentSize + quarter()] = column_reduce(sums_[q], Sum{});
      results[score_query(q)][kLatentSize + 4] = pivots_[q];
    }
#pragma unroll
    for (int i = 0; i < 2 * kQueries; ++i) {
      const int tile = i / (kQueries / 2);
      const int element = kChunkElements * warp_ + 8 * tile + i / 2 % 2 * 32 + quad_index();
      results[i % (kQueries / 2) / 4 * 8 + 2 * quad_lane() + i % 2][element] = values_[tile][i % (kQueries / 2)];
    }
    __syncthreads();
    walk_.finish<kLatentSize, 8>(params, [&](int query, int column) {
      const float* row = results[query];
      const float4 sums = *reinterpret_cast<const float4*>(row + kLatentSize);
      return Partial{*reinterpret_cast<const float4*>(row + column),
                     {row[kLatentSize + 4], (sums.x + sums.y) + (sums.z + sums.w)}};
    });
  }

 private:
  using Queries = Products<kWgmma, kQueries / 2, false, kQueries * 16, 128>;
  using Weights = Products<kWgmma, kQueries, true, 128, kPlaneBytes>;

  // A lane has scores of two keys for each of these. Score i is for its query own_query(i).
  static constexpr int kOwnQueries = kQueries / 8;
  static TEMPER_DEVICE_INLINE int own_query(int i) { return i / 4 * 2 + i % 2; }
  static TEMPER_DEVICE_INLINE int score_index(int q, int key) { return q / 2 * 4 + 2 * key + q % 2; }

  TEMPER_DEVICE_INLINE int quarter() const { return warp_ % 4; }
  TEMPER_DEVICE_INLINE int first_score_query() const { return warp_ / 4 * kQueries / 2; }
  TEMPER_DEVICE_INLINE int score_query(int q) const {
    return first_score_query() + q / 2 * 8 + 2 * quad_lane() + q % 2;
  }
  TEMPER_DEVICE_INLINE int score_key(int key) const { return kStepKeys * quarter() + 8 * key + quad_index(); }

  template <class Reader>
  TEMPER_DEVICE_INLINE void score(const Reader& reader, const Queries& queries,
                                  float (&scores)[2 * kOwnQueries]) const {
    queries.template run<kEntrySize / kChunkElements>(
        scores,
        [&](int chunk, FragmentA(&keys)[4]) {
          const SlabChunk loaded = reader.keys(kStepKeys * quarter(), chunk);
#pragma unroll
          for (int step = 0; step < 4; ++step) keys[step] = loaded.left_operand(step);
        },
        [&](int chunk, const FragmentA(&keys)[4]) {
#pragma unroll
          for (int step = 0; step < 4; ++step) queries.add(scores, keys[step], 4 * chunk + step);
        });
  }

  // Leaves the page's weights in shared memory. They are tried against the present pivots, which seldom have to move.
  // As in QueryTile, a page that is all masked changes nothing by one bit.
  TEMPER_DEVICE_INLINE void soften(float (&scores)[2 * kOwnQueries], int page_start) {
    const auto query_of = [&](int i) { return walk_.first_query + score_query(own_query(i)); };
    prepare_scores(
        scores, p_, walk_.set, page_start + kSlabPositions - 1 > earliest_ || latest_ - page_start >= p_.window,
        [&](int i) { return page_start + score_key(i / 2 % 2); }, query_of,
        [&](int i) { return walk_.set.position(query_of(i)); });
    float weights[2 * kOwnQueries];
#pragma unroll 1
    for (;;) {
      bool is_outgrown = false;
#pragma unroll
      for (int i = 0; i < 2 * kOwnQueries; ++i) {
        const float pivot = pivots_[own_query(i)];
        is_outgrown |= outgrows(scores[i] * p_.log2_scale, pivot);
        weights[i] = power_of_two(fmaf(scores[i], p_.log2_scale, -finite_pivot(pivot)));
      }
#pragma unroll
      for (int i = 0; i < 2 * kOwnQueries; i += 2) {
        uint4& row = shared().weights[first_score_query() / 8 + i / 4][score_key(i / 2 % 2)];
        reinterpret_cast<half2*>(&row)[quad_lane()] = __floats2half2_rn(weights[i], weights[i + 1]);
      }
      fence_shared_for_async();
      if (__syncthreads_or(is_outgrown) == 0) break;
      move_pivots(scores);
    }
#pragma unroll
    for (int i = 0; i < 2 * kOwnQueries; ++i) sums_[own_query(i)] += weights[i];
  }

  TEMPER_DEVICE_INLINE void move_pivots(const float (&scores)[2 * kOwnQueries]) {
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      const float largest = fmaxf(scores[score_index(q, 0)], scores[score_index(q, 1)]);
      shared().largest[score_query(q)][quarter()] = column_reduce(largest, Max{}) * p_.log2_scale;
    }
    __syncthreads();
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      const float4 largest = *reinterpret_cast<const float4*>(shared().largest[score_query(q)]);
      const float factor = follow(pivots_[q], fmaxf(fmaxf(largest.x, largest.y), fmaxf(largest.z, largest.w)));
      shared().factors[score_query(q)] = factor;
      sums_[q] *= factor;
    }
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kQueries; first += 8) {
      const float2 factors = reinterpret_cast<const float2*>(shared().factors + first)[quad_lane()];
#pragma unroll
      for (int i = 0; i < 16; ++i) values_[i / 4][first / 2 + i % 4] *= i % 2 == 0 ? factors.x : factors.y;
    }
  }

  template <class Reader>
  TEMPER_DEVICE_INLINE void gather(const Reader& reader, const Weights& weights, int page_start) {
    weights.template run<kSlabPositions / kStepKeys>(
        values_,
        [&](int step, FragmentA(&latents)[4]) {
          const LiveCells live(latest_ + 1 - page_start - kStepKeys * step);
          const SlabChunk loaded = reader.values(kStepKeys * step, warp_, live);
#pragma unroll
          for (int tile = 0; tile < 4; ++tile) latents[tile] = loaded.transposed_operand(tile);
        },
        [&](int step, const FragmentA(&latents)[4]) {
#pragma unroll
          for (int tile = 0; tile < 4; ++tile) weights.add(values_[tile], latents[tile], step);
        });
  }

  const AttentionParams& p_;
  const Walk& walk_;
  unsigned warp_;
  int earliest_;  // Of the queries' positions.
  int latest_;
  float values_[4][kQueries / 2] = {};  // By tile: see SlabChunk::transposed_operand().
  float pivots_[kOwnQueries];
  float sums_[kOwnQueries] = {};  // This lane's share.
};

template <int kQueries, bool kWgmma>
__global__ void __launch_bounds__(kLatentWarps* kWarpLanes, 1)
    latent_attention(const __grid_constant__ SplitParams params) {
  if constexpr (TEMPER_HOPPER || !kWgmma) {
    static_assert(sizeof(LatentShared<kQueries>) <= latent_shared_bytes(kQueries));
    let_next_kernel_start();
    const Walk walk(params, kQueries);
    if (walk.is_idle()) return leave_idle();
    LatentBlock<kQueries, kWgmma> block(params.attention, walk);
    PageStream stream(params, walk, dynamic_shared_memory() + sizeof(LatentShared<kQueries>));
    stream.prefetch();
    wait_for_inputs();
    stage_queries(&block.shared().queries, params.attention, walk.set, walk.first_query, kQueries,
                  [&] { stream.start(); });
    __syncthreads();
#pragma unroll 1
    for (int page = walk.first_page; page < walk.end_page; ++page) {
      block.attend(stream.front(), page * kSlabPositions);
      stream.pop();
    }
    block.finish(params);
  }
}

}  // namespace

Kernel<SplitParams> latent_attention_kernel(int queries, bool wgmma) {
  if (!wgmma) return latent_attention<16, false>;
  return queries == 16   ? latent_attention<16, true>
         : queries == 32 ? latent_attention<32, true>
                         : latent_attention<64, true>;
}

}  // namespace temper::cuda
