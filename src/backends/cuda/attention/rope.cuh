#pragma once

// RopeStore for one row, a head to a warp. A lane holds every 32nd element of a head, so that a block of the cache is
// one element a lane.

#include "backends/cuda/attention/params.h"
#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/activations.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address) : "memory");
}

enum class HeadKind { Query, Key, Value };

template <int kSize>
class RowRope {
 public:
  static constexpr int kBlocks = kSize / kBlockElements;

  // The whole block makes it, by way of room for kSize / 2 `turns` in shared memory. No operator writes positions or
  // gains, so this may come before wait_for_inputs().
  TEMPER_DEVICE_INLINE RowRope(const RopeStoreParams& p, int row, float2* turns) : p_(p), row_(row) {
    if (threadIdx.x < p.pairs) {
      float sine;
      float cosine;
      sincosf(static_cast<float>(p.positions[row]) * p.frequencies[threadIdx.x], &sine, &cosine);
      turns[threadIdx.x] = {cosine * p.magnitude, sine * p.magnitude};
    }
    __syncthreads();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int i = min(kBlockElements * block + lane_index(), p.key_slabs.head_size - 1);
      const bool is_first = p.adjacent_pairs ? i % 2 == 0 : i < p.pairs;
      const int distance = i >= 2 * p.pairs ? 0 : p.adjacent_pairs ? 1 : p.pairs;
      const int partner = partners_[block] = is_first ? i + distance : i - distance;
      const float2 turn = distance == 0 ? float2{1, 0} : turns[p.adjacent_pairs ? i / 2 : min(i, partner)];
      const auto with_gain = [&](const float* gain) {
        return float2{turn.x * (gain == nullptr ? 1 : gain[i]),
                      (is_first ? -turn.y : turn.y) * (gain == nullptr ? 1 : gain[partner])};
      };
      query_mix_[block] = with_gain(p.query_gain);
      key_mix_[block] = with_gain(p.key_gain);
    }
  }

  // Starts a head on its way, so that several need not wait for memory one after another.
  TEMPER_DEVICE_INLINE void prefetch(HeadKind kind, int head) const {
    const Activations& from = source(kind);
    const int column = start(kind, head) + min(lane_index() * (kSize / kWarpLanes), slabs(kind).head_size - 1);
    from.is_half ? prefetch_to_l1(element<half>(from, row_, column))
                 : prefetch_to_l1(element<float>(from, row_, column));
  }

  // Normalised and turned, unless it is a value. Zeros follow the head's end.
  TEMPER_DEVICE_INLINE void load_head(HeadKind kind, int head, float (&elements)[kBlocks]) const {
    const int size = slabs(kind).head_size;
    float partners[kBlocks];
    const auto load_from = [&](const auto* own) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const int i = kBlockElements * block + lane_index();
        elements[block] = i < size ? static_cast<float>(own[i]) : 0;
        partners[block] = i < size && kind != HeadKind::Value ? static_cast<float>(own[partners_[block]]) : 0;
      }
    };
    const Activations& from = source(kind);
    from.is_half ? load_from(element<half>(from, row_, start(kind, head)))
                 : load_from(element<float>(from, row_, start(kind, head)));
    if (kind == HeadKind::Value) return;

    float scale = 1;
    if ((kind == HeadKind::Query ? p_.query_gain : p_.key_gain) != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float value : elements) squares = fmaf(value, value, squares);
      scale = rsqrtf(__fdividef(warp_reduce(squares, Sum{}), static_cast<float>(size)) + p_.epsilon);
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const float2 mix = kind == HeadKind::Query ? query_mix_[block] : key_mix_[block];
      elements[block] = scale * fmaf(elements[block], mix.x, partners[block] * mix.y);
    }
  }

  // Stores a key or a value in the cache, and also in `staged`, unless that is null: its slab in shared memory.
  TEMPER_DEVICE_INLINE void store_head(HeadKind kind, int head, int slot, const float (&elements)[kBlocks],
                                       std::byte* staged = nullptr, int staged_size = 0) const {
    const Slabs& cache = slabs(kind);
    std::byte* slab = cache.at(slot / kSlabPositions, head);
    const auto store_as = [&](DType dtype) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const EncodedBlock encoded(dtype, elements[block]);
        encoded.store(slab, cache.head_size, slot % kSlabPositions, block);
        if (staged != nullptr) encoded.store(staged, staged_size, slot % kSlabPositions, block);
      }
    };
    // This runs once in a launch, from a cold instruction cache, so the usual type gets a short path of its own.
    cache.dtype == DType::F16 ? store_as(DType::F16) : store_as(cache.dtype);
  }

 private:
  TEMPER_DEVICE_INLINE const Activations& source(HeadKind kind) const {
    return kind == HeadKind::Query ? p_.queries : kind == HeadKind::Key ? p_.keys : p_.values;
  }

  TEMPER_DEVICE_INLINE const Slabs& slabs(HeadKind kind) const {
    return kind == HeadKind::Value ? p_.value_slabs : p_.key_slabs;
  }

  TEMPER_DEVICE_INLINE int start(HeadKind kind, int head) const {
    return head * (kind == HeadKind::Query ? p_.query_stride : slabs(kind).head_size);
  }

  const RopeStoreParams& p_;
  int row_;
  // An element becomes mix.x times itself, plus mix.y times its partner.
  int partners_[kBlocks];
  float2 query_mix_[kBlocks];
  float2 key_mix_[kBlocks];
};

}  // namespace temper::cuda
