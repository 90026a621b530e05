#pragma once

// What the feeders and the workers of stream_kernel.cuh both know of a job.

#include "backends/cuda/linear/stream_ring.cuh"
#include "backends/cuda/weights/scales.cuh"

namespace temper::cuda {

constexpr int kLinePairs = kStrands * kQuads;

// Makes the compiler work a value out here, and not after the wait for inputs, where every instruction delays the step.
template <class... Values>
TEMPER_DEVICE_INLINE void compute_now(Values&... values) {
  const auto pin = []<class Value>(Value& value) {
    if constexpr (sizeof(Value) == 8) {
      asm volatile("" : "+l"(value));
    } else {
      asm volatile("" : "+r"(value));
    }
  };
  (pin(values), ...);
}

// A block's place in a job.
template <class Shape>
struct Share {
  TEMPER_DEVICE_INLINE explicit Share(const StreamJob& of) : job(of) {
    const unsigned block = blockIdx.x - job.first_block;
    const unsigned layer = Shape::kIsSolo ? 0 : job.by_shares.divide(block);
    const unsigned pass = job.by_parts.divide(layer);
    const unsigned share = block - layer * job.shares;
    arrival = pass * job.shares + share;
    first_tile = share * job.share_tiles;
    end_tile = min(first_tile + job.share_tiles, job.product.weights.row_tiles);
    first_token = Shape::kIsSolo ? 0 : job.first_token + pass * job.pass_tokens;
    tokens = Shape::kIsSolo ? 1 : min(job.pass_tokens, job.product.tokens - first_token);
    first_span = (layer - pass * job.spans.parts) * job.spans.in_part;
    spans = Shape::kIsSolo ? job.spans.count : min(job.spans.in_part, job.spans.count - first_span);
  }

  TEMPER_DEVICE_INLINE bool is_parted() const { return !Shape::kIsSolo && job.spans.parts > 1; }
  TEMPER_DEVICE_INLINE bool is_adapted() const {
    return Shape::kHasAdapters && job.product.low_rank.ranks > 0 && first_span == 0;
  }
  TEMPER_DEVICE_INLINE bool is_picked() const { return Shape::kHasExperts && job.experts.picks != nullptr; }
  TEMPER_DEVICE_INLINE bool is_mixed() const { return Shape::kHasExperts && job.experts.weights != nullptr; }
  TEMPER_DEVICE_INLINE Gains gains() const { return Shape::kHasAdapters ? job.gains : Gains{}; }

  const StreamJob& job;
  int arrival;  // Which counter the parts of this share and pass meet at.
  int first_tile;
  int end_tile;
  int first_token;
  int tokens;
  int first_span;
  int spans;
};

TEMPER_DEVICE_INLINE bool is_own(const StreamJob& job) { return blockIdx.x - job.first_block < job.blocks; }

}  // namespace temper::cuda
