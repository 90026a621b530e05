#pragma once

// A block of quantized weights times a block of 8-bit activations. The integer sums are exact and every kernel turns
// them into floats with add_block(), so all kernels agree to the bit.

#include "backends/cpu/kernels/panel_formats.h"

namespace temper::cpu::TEMPER_ISA {

// What is added to a weight's value to make the code that is multiplied.
template <class Math>
constexpr int kBias = Math::kSigned && !kSignedDot ? 128 : Math::kZero;

// How many steps can be summed before 16 bits might overflow. Sums start at minus the bias's share and may wrap on the
// way, so only the unbiased result has to fit: six-bit codes last a whole span of 16.
template <class Math>
constexpr int kRunSteps = [] {
  int steps = Math::kSpan / 4;
  while (!kWideDot && steps * 2 * Math::kLargest * 127 > 32767) steps /= 2;
  return steps;
}();

// One row's inputs for one block, rounded to 8 bits: input = scale * code.
template <class Math>
struct ByteActivation {
  static constexpr int kInputs = Math::kWeights;
  static_assert(kBias<Math> == 0 || kRunSteps<Math> == Math::kSpan / 4);

  int8_t codes[kInputs];
  float scale;
  // For each span, the start of its sum, or for a lone span with a minimum, the bits of its sum as a float.
  // With several minimums it is the 16-bit sums of the spans.
  int32_t extras[Math::kHasMin ? (Math::kSpans + 1) / 2 : kBias<Math> != 0 ? Math::kSpans : 1];

  void set(const float* x) {
    I32 magnitudes = {};  // As integers, so that a NaN wins and spoils the result as it should.
    for (int i = 0; i < kInputs; i += kLanes) magnitudes = max(magnitudes, load<I32>(x + i) & 0x7FFFFFFF);
    const auto largest = __builtin_bit_cast(float, max_lanes(magnitudes));
    const float inverse = largest > 1e-36F ? 127 / largest : 0;
    scale = largest / 127;
    for (int span = 0; span < Math::kSpans; ++span) {
      I32 sums = {};
      TEMPER_UNROLL
      for (int i = 0; i < Math::kSpan; i += kLanes) {
        const I32 rounded = round_to_int(load<F32>(x + span * Math::kSpan + i) * inverse);
        store_i8(codes + span * Math::kSpan + i, rounded);
        sums += rounded;
      }
      note_sums(span, sums);
    }
  }

 private:
  TEMPER_FORCE_INLINE void note_sums(int span, I32 sums) {
    if constexpr (Math::kHasMin && Math::kSpans == 1) {
      store(extras, static_cast<float>(sum_lanes(sums)));
    } else if constexpr (Math::kHasMin) {
      store(reinterpret_cast<std::byte*>(extras) + 2 * span, static_cast<int16_t>(sum_lanes(sums)));
    } else if constexpr (kBias<Math> != 0) {
      const auto four = fold_to_four<int32_t>(sums, kAdd) * -kBias<Math>;
      const int32_t low = four[0] + four[1];
      const int32_t high = four[2] + four[3];
      extras[span] = kWideDot ? low + high : (low & 0xFFFF) | (high << 16);
    }
  }
};

// A panel's block as the multiplier wants it, unpacked on demand.
template <class Source>
struct Unpacker {
  using Math = typename Source::Math;
  Source source;

  TEMPER_FORCE_INLINE I32 codes(int step) const {
    return kBias<Math> == 128 ? I32(U32(source.codes(step)) ^ 0x80808080U) : source.codes(step);
  }

  // The span's scale, in each lane or in both its halves.
  TEMPER_FORCE_INLINE I32 multiplier(int span) const {
    if (Math::kHasMin) {  // Its scales have no sign.
      return pick_bytes(source.sub_scales(span / 4),
                        kWideDot ? 0x80808000U + span % 4 : 0x80008000U + span % 4 * 0x10001U);
    }
    const I32 repeated = pick_bytes(source.sub_scales(span / 4), span % 4 * 0x01010101U);
    return kWideDot ? repeated >> 24 : I32(I16(repeated) >> 8);
  }

  // The minimums of spans 2 * pair and 2 * pair + 1, in the halves of each lane.
  TEMPER_FORCE_INLINE I32 min_pair(int pair) const {
    return pick_bytes(source.sub_mins(pair / 2), 0x80018000U + pair % 2 * 0x00020002U);
  }

  TEMPER_FORCE_INLINE F32 scale() const { return source.scale(); }
  TEMPER_FORCE_INLINE F32 min() const { return source.min(); }
};

// The same, unpacked ahead.
template <class Math>
class Unpacked {
 public:
  template <class Source>
  TEMPER_FORCE_INLINE void set(Unpacker<Source> block) {
    TEMPER_UNROLL
    for (int step = 0; step < Math::kSteps; ++step) vectors_[step] = block.codes(step);
    vectors_[kScale] = I32(block.scale());
    if constexpr (Math::kHasMin) vectors_[kMin] = I32(block.min());
    if constexpr (Math::kSpans > 1) {
      TEMPER_UNROLL
      for (int span = 0; span < Math::kSpans; ++span) {
        vectors_[kMultipliers + span] = block.multiplier(span);
        if constexpr (Math::kHasMin) vectors_[kMinPairs + span / 2] = block.min_pair(span / 2);
      }
    }
  }

  TEMPER_FORCE_INLINE I32 codes(int step) const { return vectors_[step]; }
  TEMPER_FORCE_INLINE I32 multiplier(int span) const { return vectors_[kMultipliers + span]; }
  TEMPER_FORCE_INLINE I32 min_pair(int pair) const { return vectors_[kMinPairs + pair]; }
  TEMPER_FORCE_INLINE F32 scale() const { return F32(vectors_[kScale]); }
  TEMPER_FORCE_INLINE F32 min() const { return F32(vectors_[kMin]); }

 private:
  static constexpr int kScale = Math::kSteps;
  static constexpr int kMin = kScale + 1;
  static constexpr int kMultipliers = kMin + Math::kHasMin;
  static constexpr int kMinPairs = kMultipliers + (Math::kSpans > 1 ? Math::kSpans : 0);

  I32 vectors_[kMinPairs + (Math::kHasMin ? Math::kSpans / 2 : 0)];
};

// Adds one span's products, times its scale, to totals[row][panel].
template <class Math, int Rows, int Panels, class Block>
TEMPER_FORCE_INLINE void add_span(const Block* weights, const ByteActivation<Math>* x, int span,
                                  I32 (&totals)[Rows][Panels]) {
  TEMPER_UNROLL
  for (int run = 0; run < Math::kSpan / 4; run += kRunSteps<Math>) {
    I32 sums[Rows][Panels];
    TEMPER_UNROLL
    for (int i = 0; i < kRunSteps<Math>; ++i) {
      const int step = span * (Math::kSpan / 4) + run + i;
      I32 codes[Panels];
      TEMPER_UNROLL
      for (int panel = 0; panel < Panels; ++panel) codes[panel] = weights[panel].codes(step);
      TEMPER_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const I32 activations = splat_word(x[row].codes + 4 * step);
        TEMPER_UNROLL
        for (int panel = 0; panel < Panels; ++panel) {
          I32& sum = sums[row][panel];
          if (i == 0) sum = kBias<Math> != 0 ? splat(x[row].extras[span]) : I32{};
          sum = dot < Math::kSigned && kSignedDot > (sum, codes[panel], activations);
          pin(sum);
        }
      }
    }
    TEMPER_UNROLL
    for (int panel = 0; panel < Panels; ++panel) {
      I32 multiplier = splat(kWideDot ? 1 : 0x00010001);
      if constexpr (Math::kSpans > 1) multiplier = weights[panel].multiplier(span);
      TEMPER_UNROLL
      for (int row = 0; row < Rows; ++row) {
        totals[row][panel] += kWideDot ? sums[row][panel] * multiplier : dot_halves(sums[row][panel], multiplier);
        if (kRunSteps<Math> == 1) pin(totals[row][panel]);
      }
    }
  }
}

// sum + the block's product, given the total of its spans.
template <class Math, class Block, class Activation>
TEMPER_FORCE_INLINE F32 add_block(F32 sum, I32 total, const Block& weights, const Activation& x) {
  F32 product = to_float(total) * weights.scale();
  if constexpr (Math::kHasMin && Math::kSpans == 1) {
    product = fma(F32(splat(x.extras[0])), weights.min(), product);
  } else if constexpr (Math::kHasMin) {
    I32 mins = {};
    TEMPER_UNROLL
    for (int pair = 0; pair < Math::kSpans / 2; ++pair) {
      mins += dot_halves(weights.min_pair(pair), splat(x.extras[pair]));
    }
    product = fma(to_float(mins), weights.min(), product);
  }
  return fma(product, splat(x.scale), sum);
}

// The same for a tile whose sums lie in memory.
template <class Math, int Rows, int Panels, class Block, class Activation>
TEMPER_FORCE_INLINE void add_blocks(const I32 (&totals)[Rows][Panels], const Block* weights, const Activation* x,
                                    float* sums, int64_t stride) {
  TEMPER_UNROLL
  for (int row = 0; row < Rows; ++row) {
    TEMPER_UNROLL
    for (int panel = 0; panel < Panels; ++panel) {
      float* sum = sums + row * stride + panel * kLanes;
      store(sum, add_block<Math>(load<F32>(sum), totals[row][panel], weights[panel], x[row]));
    }
  }
}

}  // namespace temper::cpu::TEMPER_ISA
