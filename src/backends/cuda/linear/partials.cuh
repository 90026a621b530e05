#pragma once

// The end of a decode product, in the order of spans.h. Where several blocks share the spans of a row, each leaves its
// spans' sums in memory, to be merged.

#include "backends/cuda/device/post.cuh"
#include "backends/cuda/linear/epilogue.cuh"
#include "backends/cuda/weights/scales.cuh"

namespace temper::cuda {

// What becomes of the total of one token's pair of rows, in three steps, so that a kernel can take each when it has
// time.
class PairEnding {
 public:
  PairEnding() = default;

  // Reads only constants.
  TEMPER_DEVICE_INLINE PairEnding(const Product& p, const Gains& gains, int token, int row) {
    const Epilogue& e = p.epilogue;
    const int64_t index = token * e.out.row_stride + (e.gated ? row / 2 : row);
    target_ = static_cast<std::byte*>(e.out.data) + index * (e.out.is_half ? 2 : 4);
    operand_ = e.residual + index;
    bias_ = load_bias(e, row);
    kind_ = (e.out.is_half ? kHalf : 0) | (e.gated ? kGated : 0) | (e.residual != nullptr ? kEven | kOdd : 0);
    if (gains.data != nullptr) {
      operand_ = gains.data + token * gains.row_stride + row;
      kind_ |= kScaled | (row < gains.columns ? kEven : 0) | (row + 1 < gains.columns ? kOdd : 0);
    }
    asm volatile("" : "+l"(target_), "+l"(operand_), "+r"(kind_));
  }

  // Loads what earlier operators wrote.
  TEMPER_DEVICE_INLINE void request(Patience patience) {
    if ((kind_ & kEven) != 0) even_.request(operand_, patience);
    if ((kind_ & kOdd) != 0) odd_.request(operand_ + 1, patience);
  }

  TEMPER_DEVICE_INLINE void store(float2 total, Patience patience) {
    const float2 loaded{even_.get(operand_, patience), odd_.get(operand_ + 1, patience)};
    total = (kind_ & kScaled) != 0 ? float2{total.x * loaded.x, total.y * loaded.y} : total + (bias_ + loaded);
    const Activations out{.data = target_, .is_half = (kind_ & kHalf) != 0};
    (kind_ & kGated) != 0 ? post(out, 0, 0, silu(total.x) * total.y) : post(out, 0, 0, total);
  }

 private:
  enum Kind { kHalf = 1, kGated = 2, kScaled = 4, kEven = 8, kOdd = 16 };

  std::byte* target_ = nullptr;
  const float* operand_ = nullptr;  // The residual, or a down projection's gains, which multiply the total.
  int kind_ = 0;
  float2 bias_{};
  Awaited<float> even_;
  Awaited<float> odd_;
};

// The adapter's term follows the spans.
TEMPER_DEVICE_INLINE int decode_terms(const Product& p, const Spans& spans) {
  return spans.count + (p.low_rank.ranks > 0);
}

TEMPER_DEVICE_INLINE float2* partial(const Product& p, float2* partials, int term, int token, int row) {
  return partials + int64_t{term * p.tokens + token} * p.weights.row_tiles * kQuads + row / 2;
}

struct OutputBlock {
  int first_tile;
  int end_tile;
  int first_token;
  int tokens;
};

// The block's first kThreads threads call this. Each loads the terms of kInFlight pairs before it stores any, or it
// would wait for L2 once for each.
template <int kThreads, int kInFlight>
TEMPER_DEVICE_INLINE void merge_partials(const Product& p, const Gains& gains, float2* partials, int terms,
                                         const OutputBlock& block) {
  const int first_row = block.first_tile * kTileRows;
  const unsigned pairs = (min(block.end_tile * kTileRows, p.weights.rows) - first_row + 1) / 2;
  const unsigned count = block.tokens * pairs;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < count; first += kInFlight * kThreads) {
    struct {
      float2 terms[kMaxSpans + 1];
      PairEnding ending;
    } items[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      auto& item = items[i];
      const unsigned index = min(first + i * kThreads, count - 1);
      const int token = block.first_token + index / pairs;
      const int row = first_row + 2 * (index % pairs);
#pragma unroll
      for (int term = 0; term <= kMaxSpans; ++term)
        item.terms[term] = term < terms ? __ldcg(partial(p, partials, term, token, row)) : float2{};
      item.ending = PairEnding(p, gains, token, row);
      item.ending.request(0);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      float2 total{};
#pragma unroll
      for (const float2& term : items[i].terms) total = total + term;
      if (first + i * kThreads < count) items[i].ending.store(total, 0);
    }
  }
}

}  // namespace temper::cuda
