#pragma once

// How the workers of stream_kernel.cuh turn the strands' sums into results.

#include "backends/cuda/linear/partials.cuh"
#include "backends/cuda/linear/stream_inputs.cuh"
#include "backends/cuda/linear/stream_sums.cuh"

namespace temper::cuda {

// A thread's part in finishing each batch: one pair of rows of one token. Its addresses are worked out beforehand.
template <class Shape>
class Finisher {
 public:
  TEMPER_DEVICE_INLINE explicit Finisher(const Share<Shape>& share) {
    const StreamJob& job = share.job;
    const int token = Shape::kIsSolo ? 0 : job.by_batch_pairs.divide(threadIdx.x);
    const int pair = threadIdx.x - token * job.batch_tiles * kQuads;
    token_ = share.first_token + token;
    row_ = share.first_tile * kTileRows + 2 * pair;
    const bool has_pair = Shape::kIsSolo ? pair < job.batch_tiles * kQuads : token < share.tokens;
    end_row_ = has_pair ? min(share.end_tile * kTileRows, job.product.weights.rows) : 0;
    const int sums = job.sums_offset + token * job.sums_stride_bytes;
    terms_ = sums + (pair / kQuads * share.spans * kLinePairs + pair % kQuads) * sizeof(float2);
    adapter_term_ = share.is_adapted() ? sums + adapter_offset(job) + pair * sizeof(float2) : 0;
    compute_now(terms_);
    if (Shape::kHasAdapters) compute_now(adapter_term_);
    locate(share);
  }

  // Asked for early, so that it has come when the sums are ready.
  TEMPER_DEVICE_INLINE void request_operand(const StreamJob& job) {
    if (row_ < end_row_) ending_.request(job.operand_patience);
  }

  TEMPER_DEVICE_INLINE void finish(const Share<Shape>& share) {
    if (row_ >= end_row_) return;
    const StreamJob& job = share.job;
    const float2 adapter = adapter_term_ != 0 ? *at(adapter_term_) : float2{};
    float2 total{};
    if (share.is_mixed()) {
      float2 sum{};
      int slot = 0;
      int spans_left = job.experts.spans;
      for_each_span(share, [&](float2 span_sum, bool exists) {
        const float weight = pick_weights()[slot];
        sum = spans_left == job.experts.spans ? span_sum : sum + span_sum;
        const bool ends_slot = --spans_left == 0 && exists;
        total = ends_slot ? total + float2{weight * sum.x, weight * sum.y} : total;
        spans_left = ends_slot ? job.experts.spans : spans_left;
        slot += ends_slot;
      });
      return ending_.store(total, job.operand_patience);
    }
    if (!share.is_parted()) {
      for_each_span(share, [&](float2 span_sum, bool exists) { total = exists ? total + span_sum : total; });
      return ending_.store(Shape::kHasAdapters ? total + adapter : total, job.operand_patience);
    }
#pragma unroll 1
    for (int span = 0; span < share.spans; ++span)
      *partial(job.product, job.partials, share.first_span + span, token_, row_) = span_sum(span);
    if (adapter_term_ != 0) *partial(job.product, job.partials, job.spans.count, token_, row_) = adapter;
  }

  TEMPER_DEVICE_INLINE void next_batch(const Share<Shape>& share) {
    row_ += share.job.batch_tiles * kTileRows;
    locate(share);
    request_operand(share.job);
  }

 private:
  static TEMPER_DEVICE_INLINE const float2* at(int offset) {
    return reinterpret_cast<const float2*>(dynamic_shared_memory() + offset);
  }

  TEMPER_DEVICE_INLINE float2 span_sum(int span) const {
    const float2* strands = at(terms_) + span * kLinePairs;
    return strands[0] + strands[kQuads] + strands[2 * kQuads] + strands[3 * kQuads];
  }

  // Calls visit(a span's sum, whether there is such a span) in order. Four are read at a time, with no branch between.
  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each_span(const Share<Shape>& share, Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < share.spans; first += 4) {
      float2 sums[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = span_sum(min(first + i, share.spans - 1));
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(sums[i], first + i < share.spans);
    }
  }

  TEMPER_DEVICE_INLINE void locate(const Share<Shape>& share) {
    const bool ends_here = row_ < end_row_ && !share.is_parted();
    ending_ = ends_here ? PairEnding(share.job.product, share.gains(), token_, row_) : PairEnding();
  }

  PairEnding ending_;
  int token_;
  int row_;
  int end_row_;
  int terms_;
  int adapter_term_;
};

}  // namespace temper::cuda
