#pragma once

// RopeStore for one row, a head to a warp. A lane holds every 32nd element of a head, so that a block of the cache is
// one element a lane.

#include "backends/cuda/attention/params.h"
#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/math.cuh"

namespace temper::cuda {

enum class HeadKind { Query, Key, Value };

TEMPER_DEVICE_INLINE const Slabs& slabs_for(const RopeStoreParams& p, HeadKind kind) {
  return kind == HeadKind::Value ? p.value_slabs : p.key_slabs;
}

// Where a head is before it is turned.
struct HeadSource {
  TEMPER_DEVICE_INLINE HeadSource(const RopeStoreParams& p, HeadKind kind, int head)
      : matrix(kind == HeadKind::Query ? p.queries
               : kind == HeadKind::Key ? p.keys
                                       : p.values),
        column(head * (kind == HeadKind::Query ? p.query_stride : slabs_for(p, kind).head_size)) {}

  const Activations& matrix;
  int column;
};

template <int kSize>
class RowRope {
 public:
  static constexpr int kBlocks = kSize / kBlockElements;

  // The whole block makes it, by way of room for kSize / 2 `turns` in shared memory. No operator writes positions or
  // gains, so this may come before wait_for_inputs().
  TEMPER_DEVICE_INLINE RowRope(const RopeStoreParams& p, int row, float2* turns)
      : p_(p), per_element_(1 / static_cast<float>(p.key_slabs.head_size)) {
    if (threadIdx.x < p.pairs) turns[threadIdx.x] = turn_at(p.positions[row], p.frequencies[threadIdx.x], p.magnitude);
    __syncthreads();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int i = min(kBlockElements * block + lane_index(), p.key_slabs.head_size - 1);
      const bool is_first = p.adjacent_pairs ? i % 2 == 0 : i < p.pairs;
      const int distance = i >= 2 * p.pairs ? 0 : p.adjacent_pairs ? 1 : p.pairs;
      const int partner = partners_[block] = is_first ? i + distance : i - distance;
      const float2 turn = distance == 0 ? float2{1, 0} : turns[p.adjacent_pairs ? i / 2 : min(i, partner)];
      const auto with_gain = [&](const float* gain) {
        if (i != kBlockElements * block + lane_index()) return float2{};
        return float2{turn.x * (gain == nullptr ? 1 : gain[i]),
                      (is_first ? -turn.y : turn.y) * (gain == nullptr ? 1 : gain[partner])};
      };
      query_mix_[block] = with_gain(p.query_gain);
      key_mix_[block] = with_gain(p.key_gain);
    }
  }

  // A lane's elements of a head, and their partners.
  struct Head {
    float elements[kBlocks];
    float partners[kBlocks];
  };

  // element_at() gives zeros past the head's end.
  template <class ElementAt>
  TEMPER_DEVICE_INLINE Head load_head(HeadKind kind, ElementAt element_at) const {
    Head head;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      head.elements[block] = element_at(kBlockElements * block + lane_index());
      head.partners[block] = kind == HeadKind::Value ? 0 : static_cast<float>(element_at(partners_[block]));
    }
    return head;
  }

  // Normalises and turns their elements, unless they are values. Several heads' sums wait for their shuffles together.
  template <int kCount>
  TEMPER_DEVICE_INLINE void turn(HeadKind kind, Head (&heads)[kCount]) const {
    if (kind == HeadKind::Value) return;
    float scales[kCount];
#pragma unroll
    for (float& scale : scales) scale = 1;
    if ((kind == HeadKind::Query ? p_.query_gain : p_.key_gain) != nullptr) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        float squares = 0;
#pragma unroll
        for (const float value : heads[i].elements) squares = fmaf(value, value, squares);
        scales[i] = rsqrtf(fmaf(warp_reduce(squares, Sum{}), per_element_, p_.epsilon));
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const float2 mix = kind == HeadKind::Query ? query_mix_[block] : key_mix_[block];
        float& element = heads[i].elements[block];
        element = scales[i] * fmaf(element, mix.x, heads[i].partners[block] * mix.y);
      }
    }
  }

  // Stores a key or a value in the cache, and also in `staged`, unless that is null: its slab in shared memory.
  template <DType kType>
  TEMPER_DEVICE_INLINE void store_head(HeadKind kind, int head, int slot, const float (&elements)[kBlocks],
                                       std::byte* staged = nullptr, int staged_size = 0) const {
    const Slabs& cache = slabs_for(p_, kind);
    std::byte* slab = cache.at(slot / kSlabPositions, head);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const EncodedBlock encoded(kType == kAnyCacheType ? cache.dtype : kType, elements[block]);
      encoded.store(slab, cache.head_size, slot % kSlabPositions, block);
      if (staged != nullptr) encoded.store(staged, staged_size, slot % kSlabPositions, block);
    }
  }

 private:
  const RopeStoreParams& p_;
  float per_element_;
  // An element becomes mix.x times itself, plus mix.y times its partner.
  int partners_[kBlocks];
  float2 query_mix_[kBlocks];
  float2 key_mix_[kBlocks];
};

}  // namespace temper::cuda
