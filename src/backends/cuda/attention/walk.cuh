#pragma once

// What the kernels that split the keys share: which pages a block walks, how they come to it, and where its results go.

#include "backends/cuda/attention/merge.cuh"
#include "backends/cuda/device/crew.cuh"

namespace temper::cuda {

// One block's queries and pages. The longest work is dealt out first: the last queries, and the last splits.
struct Walk {
  TEMPER_DEVICE_INLINE Walk(const SplitParams& params, int block_queries)
      : set(params.attention, blockIdx.z, blockIdx.x % params.attention.keys.kv_heads),
        first_query((gridDim.x - 1 - blockIdx.x) / params.attention.keys.kv_heads * block_queries),
        query_count(min(block_queries, set.count - first_query)) {
    if (query_count <= 0) return;
    first_page = set.first_page(first_query, params.attention.window);
    end_page = set.end_page(first_query + query_count - 1);
    if (params.splits == 1) return;
    first_split = params.rule.split_of(first_page);
    split_count = params.rule.split_of(end_page - 1) + 1 - first_split;
    split = first_split + split_count - 1 - blockIdx.y;
    first_page = max(first_page, params.rule.first_page(split));
    end_page = min(end_page, params.rule.first_page(split + 1));
  }

  TEMPER_DEVICE_INLINE bool is_idle() const { return query_count <= 0 || blockIdx.y >= split_count; }

  // The whole block stores partial_of(query, column) for its queries, counted from its first, and every fourth column.
  // A thread takes kPieces of one query at a time. With more than one, heads are not padded and merging is left to a
  // launch of its own.
  template <int kValueSize, int kPieces, class PartialOf>
  TEMPER_DEVICE_INLINE void finish(const SplitParams& params, PartialOf partial_of) const {
    constexpr int kStep = kValueSize / kPieces;
    const int column = 4 * threadIdx.x % kStep;
    const int own_first = column < params.attention.values.head_size ? 4 * threadIdx.x / kStep : query_count;
    const int step = 4 * blockDim.x / kStep;
    const bool merges_here = params.splits == 1 || params.merger != Merger::Launch;
#pragma unroll 1
    for (int query = own_first; query < query_count; query += step) {
      float4 values[kPieces];
      float2 stats;
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        const Partial partial = partial_of(query, column + i * kStep);
        values[i] = partial.values;
        stats = partial.stats;
      }
      if (merges_here && split_count == 1) {
        store_result(params.attention, set, first_query + query, stats, column, kStep, values);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kPieces; ++i)
        Piece(params, set, first_query + query, column + i * kStep).store_split(split, {values[i], stats});
    }

    if (kPieces > 1 || !merges_here || split_count == 1) return;
    const bool merges =
        params.merger == Merger::LastToStart
            ? split == first_split
            : whole_block().is_last_to_arrive(params.arrivals + blockIdx.z * gridDim.x + blockIdx.x, split_count);
    if (!merges) return;
#pragma unroll 1
    for (int query = own_first; query < query_count; query += step) {
      const Piece piece(params, set, first_query + query, column);
      piece.finish(piece.merge_splits<true>(first_split, split_count));
    }
  }

  QuerySet set;
  int first_query;
  int query_count;
  int first_page = 0;
  int end_page = 0;
  int first_split = 0;  // Of those that its queries see.
  int split_count = 1;
  int split = 0;
};

// Brings a run of pages through a ring in shared memory. The whole block calls every member.
class PageStream {
 public:
  TEMPER_DEVICE_INLINE PageStream(const SplitParams& params, const Walk& walk, std::byte* ring)
      : PageStream(params.attention, params.staging, ring, walk.set.sequence.first_page + walk.first_page,
                   walk.end_page - walk.first_page, walk.set.kv_head) {}

  TEMPER_DEVICE_INLINE PageStream(const AttentionParams& p, const Staging& staging, std::byte* ring, int first_entry,
                                  int count, int kv_head)
      : p_(p), staging_(staging), ring_(ring), first_entry_(first_entry), count_(count), kv_head_(kv_head) {
    load_slab_ids(0);
    if (threadIdx.x < p_.stages) filled(threadIdx.x).init(staging_.run_count * kWarpCopyArrivals);
    if (staging_.has_gaps) {  // The padding of keys must be finite.
#pragma unroll 1
      for (int at = 16 * threadIdx.x; at < p_.stages * staging_.stage_bytes; at += 16 * blockDim.x)
        *reinterpret_cast<uint4*>(ring + at) = {};
    }
    fence_shared_for_async();
    __syncthreads();
  }

  // The cache may not be read until the kernels that write it have ended, but it can start on its way.
  TEMPER_DEVICE_INLINE void prefetch() const {
    if (const int run = warp_index(); run < staging_.run_count && lane_index() < min(count_, p_.stages)) {
      prefetch_bytes(source(staging_.runs[run], slab_id_), staging_.runs[run].bytes);
    }
  }

  TEMPER_DEVICE_INLINE void start() {
#pragma unroll 1
    for (int stage = 0; stage < p_.stages; ++stage) request(stage);
  }

  // After start(): waits for the last page and returns its stage, if it is among the first requested.
  TEMPER_DEVICE_INLINE std::byte* back() {
    if (count_ > p_.stages) return nullptr;
    filled(count_ - 1).wait(0);
    return stage_at(count_ - 1);
  }

  TEMPER_DEVICE_INLINE const std::byte* front() {
    filled(cursor_.stage).wait(cursor_.parity);
    return stage_at(cursor_.stage);
  }

  TEMPER_DEVICE_INLINE void pop() {
    __syncthreads();
    request(cursor_.stage);
    cursor_.advance(p_.stages);
  }

 private:
  static TEMPER_DEVICE_INLINE Barrier& filled(int stage) {
    __shared__ Barrier barriers[kMaxRingStages];
    return barriers[stage];
  }

  static TEMPER_DEVICE_INLINE const std::byte* source(const Staging::Run& run, int slab_id) {
    return run.source + int64_t{slab_id} * run.slab_bytes;
  }

  TEMPER_DEVICE_INLINE std::byte* stage_at(int stage) const { return ring_ + stage * staging_.stage_bytes; }

  // A lane to a page.
  TEMPER_DEVICE_INLINE void load_slab_ids(int first) {
    slab_id_ = p_.pages[first_entry_ + min(first + lane_index(), count_ - 1)] * p_.keys.kv_heads + kv_head_;
  }

  TEMPER_DEVICE_INLINE void request(int stage) {
    const int warp = warp_index();
    if (warp >= staging_.run_count || requested_ == count_) return;
    const int slab_id = __shfl_sync(kAllLanes, slab_id_, requested_++);
#pragma unroll 1
    for (int i = warp; i < staging_.run_count; i += blockDim.x / kWarpLanes) {
      const Staging::Run& run = staging_.runs[i];
      std::byte* target = stage_at(stage) + run.target;
      staging_.is_read_once ? warp_copy<Reuse::Never>(target, source(run, slab_id), run.bytes, filled(stage))
                            : warp_copy<Reuse::Likely>(target, source(run, slab_id), run.bytes, filled(stage));
    }
    if (requested_ % kWarpLanes == 0) load_slab_ids(requested_);
  }

  const AttentionParams& p_;
  const Staging& staging_;
  std::byte* ring_;
  int first_entry_;  // In the page table.
  int count_;
  int kv_head_;
  RingCursor cursor_;
  int requested_ = 0;
  int slab_id_;
};

}  // namespace temper::cuda
