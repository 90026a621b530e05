#pragma once

// The RopeStore of a sequence's one row, done by the blocks of vector_kernel.cuh. Every block turns its own queries.
// One that has the last page also stores the new key and value: in the cache, and in the ring if that page was asked
// for too early to hold them.
//
// All the heads first come to shared memory together, the queries to their places in the tiles.

#include "backends/cuda/attention/rope.cuh"
#include "backends/cuda/attention/walk.cuh"

namespace temper::cuda {

// Orders this thread's writes to global memory before what the copy engine reads there.
TEMPER_DEVICE_INLINE void fence_global_for_async() {
#if TEMPER_HOPPER
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

template <class Shape>
class FoldedRope {
 public:
  TEMPER_DEVICE_INLINE FoldedRope(const VectorParams& params, const Walk& walk, int tile_count)
      : params_(params),
        p_(params.rope),
        walk_(walk),
        row_(walk.set.sequence.first_row),
        tiles_(reinterpret_cast<typename Shape::Queries*>(dynamic_shared_memory())),
        entry_(*reinterpret_cast<Entry*>(tiles_ + tile_count)) {}

  // The whole block calls this, and meets afterwards. It starts the stream.
  TEMPER_DEVICE_INLINE void run(PageStream& stream) const {
    if (params_.cache_is_settled) stream.start();
    const int slot = p_.slots[row_];
    const Rope rope(p_, row_, reinterpret_cast<float2*>(tiles_));
    __syncthreads();
    if (!params_.cache_is_settled) {
      wait_for_inputs();
      stream.start();
    }
    fetch_heads();
    __syncthreads();

    // The first warps take the queries, two at a time, and the last two the key and the value.
    const int warps = blockDim.x / kWarpLanes;
#pragma unroll 1
    for (int query = 2 * warp_index(); query < walk_.query_count; query += 2 * warps)
      turn_queries(rope, query, min(query + 1, walk_.query_count - 1));
    if (const int part = warps - 1 - warp_index(); part < 2 && blockIdx.y == 0 && slot >= 0)
      store_entry(rope, part, slot, stream);
  }

 private:
  static constexpr int kKeySize = Shape::kKeySize;
  static constexpr unsigned kQueries = Shape::kQueries;
  using Rope = RowRope<kKeySize>;
  using Entry = QueryPlanes<2, kKeySize>;  // The key and the value.

  template <class Planes>
  static TEMPER_DEVICE_INLINE half& element_of(Planes& planes, int head, unsigned index) {
    return reinterpret_cast<half*>(&planes.rows[index / 8][head])[index % 8];
  }

  // An item is a head: -1 is the key, -2 the value, and the others are the block's queries.
  static TEMPER_DEVICE_INLINE HeadKind kind_of(int item) {
    return item >= 0 ? HeadKind::Query : item == -1 ? HeadKind::Key : HeadKind::Value;
  }

  TEMPER_DEVICE_INLINE uint4& target_of(int item, int plane) const {
    return item < 0 ? entry_.rows[plane][~item] : tiles_[item / kQueries].rows[plane][item % kQueries];
  }

  // Null past the head's end.
  TEMPER_DEVICE_INLINE const half* source_of(int item, int plane) const {
    const QuerySet& set = walk_.set;
    const HeadSource source(p_, kind_of(item),
                            item < 0 ? set.kv_head : set.kv_head * set.group + walk_.first_query + item);
    const bool present = item < walk_.query_count && 8 * plane < slabs_for(p_, kind_of(item)).head_size;
    return present ? element<half>(source.matrix, row_, source.column + 8 * plane) : nullptr;
  }

  TEMPER_DEVICE_INLINE void fetch_heads() const {
    constexpr unsigned kPlanes = kKeySize / 8;
    constexpr int kInFlight = kKeySize > 128 ? 3 : 2;
    const unsigned count = (2 + walk_.query_count) * kPlanes;
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < count; first += kInFlight * blockDim.x) {
      const half* sources[kInFlight];
      uint4* targets[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const unsigned index = first + i * blockDim.x;
        const int item = static_cast<int>(index / kPlanes) - 2;
        sources[i] = source_of(item, index % kPlanes);
        targets[i] = index < count ? &target_of(item, index % kPlanes) : nullptr;
      }
      uint4 vectors[kInFlight] = {};
      await<half>(
          vectors, params_.patience, [&](int i) { return sources[i]; }, [&](int i) { return sources[i] != nullptr; });
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (targets[i] != nullptr) *targets[i] = vectors[i];
      }
    }
  }

  // They may be the same one.
  TEMPER_DEVICE_INLINE void turn_queries(const Rope& rope, unsigned first, unsigned second) const {
    const auto at = [&](int which, int index) -> half& {
      const unsigned query = which == 0 ? first : second;
      return element_of(tiles_[query / kQueries], query % kQueries, index);
    };
    typename Rope::Head heads[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) heads[i] = rope.load_head(HeadKind::Query, [&](int index) { return at(i, index); });
    rope.turn(HeadKind::Query, heads);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * Rope::kBlocks; ++i)
      at(i % 2, i / 2 * kBlockElements + lane_index()) = to_half(heads[i % 2].elements[i / 2]);
  }

  TEMPER_DEVICE_INLINE void store_entry(const Rope& rope, int part, int slot, PageStream& stream) const {
    const HeadKind kind = kind_of(~part);
    typename Rope::Head head[] = {rope.load_head(kind, [&](int index) { return element_of(entry_, part, index); })};
    rope.turn(kind, head);
    std::byte* staged = stream.back();
    if (staged != nullptr && kind == HeadKind::Value) staged += params_.split.staging.values_at;
    rope.template store_head<Shape::kType>(kind, walk_.set.kv_head, slot, head[0].elements, staged,
                                           kind == HeadKind::Key ? kKeySize : Shape::kValueSize);
    if (staged == nullptr) fence_global_for_async();
  }

  const VectorParams& params_;
  const RopeStoreParams& p_;
  const Walk& walk_;
  int row_;
  typename Shape::Queries* tiles_;
  Entry& entry_;
};

}  // namespace temper::cuda
