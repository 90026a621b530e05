#pragma once

// Reads one block of a panel (see panels.h), for each format that has kernels of its own. Every lane is another row.
//
//   codes(step)       the codes of weights 4 * step to 4 * step + 3, a byte each
//   scale(), min()    the block's floats
//   sub_scales(quad)  the signed scales of spans 4 * quad to 4 * quad + 3, a byte each; sub_mins(quad) likewise
//
// weight = scale * sub_scale * (code - kZero) + min * sub_min

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/kernels/vector.h"
#include "quant/formats.h"

namespace temper::cpu::TEMPER_ISA {

// The arithmetic of a format, apart from how it is stored. `Bits` is 8 for signed codes, and otherwise they are not.
template <int Weights, int Span, int Bits, int Zero, bool HasMin>
struct Scheme {
  static constexpr int kWeights = Weights;
  static constexpr int kSpan = Span;
  static constexpr int kSpans = Weights / Span;
  static constexpr int kSteps = Weights / 4;
  static constexpr bool kSigned = Bits == 8;
  static constexpr int kZero = Zero;
  static constexpr bool kHasMin = HasMin;
  static constexpr int kLargest = kSigned ? 128 : Zero > 0 ? Zero : (1 << Bits) - 1;  // Of |code - kZero|.
};

template <class FileBlock>
struct PanelBlock {
  using Block = FileBlock;
  static constexpr int kBytes = sizeof(Block);

  const std::byte* start;

  // Offsets are those of the file's block.
  TEMPER_FORCE_INLINE I32 word(int offset) const { return load<I32>(start + offset * kLanes); }
  TEMPER_FORCE_INLINE F32 half(int offset) const { return load_f16(start + offset * kLanes); }
  TEMPER_FORCE_INLINE F32 scale() const { return half(offsetof(Block, scale)); }

  // Moves `width` bits of each byte from bit `from` to bit `to`, and clears the others.
  TEMPER_FORCE_INLINE static I32 bits(I32 words, int width, int from, int to = 0) {
    const I32 moved = from >= to ? I32(U32(words) >> (from - to)) : words << (to - from);
    return moved & static_cast<int32_t>((((1U << width) - 1) << to) * 0x01010101U);
  }

  // As quant::planar, for the four weights of a step.
  template <int Width, int Run>
  TEMPER_FORCE_INLINE I32 planar(int offset, int step, int to = 0) const {
    const int plane = 4 * step / Run;
    return bits(word(offset + plane / (8 / Width) * Run + 4 * step % Run), Width, plane % (8 / Width) * Width, to);
  }

  // Q5_0 and Q5_1 keep their fifth bits in the order of the weights.
  TEMPER_FORCE_INLINE I32 five_bit_codes(int step) const {
    const I32 mask = splat(static_cast<int32_t>(0x08040201U << (step % 2 * 4)));
    const I32 spread = pick_bytes(word(offsetof(Block, high)), step / 2 * 0x01010101U) & mask;
    return planar<4, 16>(offsetof(Block, low), step) | (I32(I8(spread) == I8(mask)) & 0x10101010);
  }

  // Half of quant::SixBitScales: `which` is 0 for the scales and 1 for the minimums.
  TEMPER_FORCE_INLINE I32 six_bits(int which, int quad) const {
    const I32 own = word(offsetof(Block, sub_scales) + 4 * which);
    if (quad == 0) return bits(own, 6, 0);
    return bits(word(offsetof(Block, sub_scales) + 8), 4, 4 * which) | bits(own, 2, 6, 4);
  }

  TEMPER_FORCE_INLINE static I32 less_32(I32 bytes) { return I32(I8(bytes) - 32); }
};

template <class Format>
struct Panel;

template <>
struct Panel<quant::Q4_0> : PanelBlock<quant::Q4_0::Block> {
  using Math = Scheme<32, 32, 4, 8, false>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return planar<4, 16>(offsetof(Block, codes), step); }
};

template <>
struct Panel<quant::Q4_1> : PanelBlock<quant::Q4_1::Block> {
  using Math = Scheme<32, 32, 4, 0, true>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return planar<4, 16>(offsetof(Block, codes), step); }
  TEMPER_FORCE_INLINE F32 min() const { return half(offsetof(Block, minimum)); }
};

template <>
struct Panel<quant::Q5_0> : PanelBlock<quant::Q5_0::Block> {
  using Math = Scheme<32, 32, 5, 16, false>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return five_bit_codes(step); }
};

template <>
struct Panel<quant::Q5_1> : PanelBlock<quant::Q5_1::Block> {
  using Math = Scheme<32, 32, 5, 0, true>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return five_bit_codes(step); }
  TEMPER_FORCE_INLINE F32 min() const { return half(offsetof(Block, minimum)); }
};

template <>
struct Panel<quant::Q8_0> : PanelBlock<quant::Q8_0::Block> {
  using Math = Scheme<32, 32, 8, 0, false>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return word(offsetof(Block, codes) + 4 * step); }
};

template <>
struct Panel<quant::Q2_K> : PanelBlock<quant::Q2_K::Block> {
  using Math = Scheme<256, 16, 2, 0, true>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return planar<2, 32>(offsetof(Block, codes), step); }
  TEMPER_FORCE_INLINE F32 min() const { return -half(offsetof(Block, min_scale)); }
  TEMPER_FORCE_INLINE I32 sub_scales(int quad) const {
    return bits(word(offsetof(Block, sub_scales) + 4 * quad), 4, 0);
  }
  TEMPER_FORCE_INLINE I32 sub_mins(int quad) const { return bits(word(offsetof(Block, sub_scales) + 4 * quad), 4, 4); }
};

template <>
struct Panel<quant::Q3_K> : PanelBlock<quant::Q3_K::Block> {
  using Math = Scheme<256, 16, 3, 4, false>;

  TEMPER_FORCE_INLINE I32 codes(int step) const {
    return planar<2, 32>(offsetof(Block, low), step) | planar<1, 32>(offsetof(Block, high), step, 2);
  }

  TEMPER_FORCE_INLINE I32 sub_scales(int quad) const {
    return less_32(planar<4, 8>(offsetof(Block, sub_scales_low), quad) |
                   planar<2, 4>(offsetof(Block, sub_scales_high), quad, 4));
  }
};

template <>
struct Panel<quant::Q4_K> : PanelBlock<quant::Q4_K::Block> {
  using Math = Scheme<256, 32, 4, 0, true>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return planar<4, 32>(offsetof(Block, codes), step); }
  TEMPER_FORCE_INLINE F32 min() const { return -half(offsetof(Block, min_scale)); }
  TEMPER_FORCE_INLINE I32 sub_scales(int quad) const { return six_bits(0, quad); }
  TEMPER_FORCE_INLINE I32 sub_mins(int quad) const { return six_bits(1, quad); }
};

template <>
struct Panel<quant::Q5_K> : PanelBlock<quant::Q5_K::Block> {
  using Math = Scheme<256, 32, 5, 0, true>;

  TEMPER_FORCE_INLINE I32 codes(int step) const {
    return planar<4, 32>(offsetof(Block, low), step) | planar<1, 32>(offsetof(Block, high), step, 4);
  }

  TEMPER_FORCE_INLINE F32 min() const { return -half(offsetof(Block, min_scale)); }
  TEMPER_FORCE_INLINE I32 sub_scales(int quad) const { return six_bits(0, quad); }
  TEMPER_FORCE_INLINE I32 sub_mins(int quad) const { return six_bits(1, quad); }
};

template <>
struct Panel<quant::Q6_K> : PanelBlock<quant::Q6_K::Block> {
  using Math = Scheme<256, 16, 6, 32, false>;

  TEMPER_FORCE_INLINE I32 codes(int step) const {
    return planar<4, 64>(offsetof(Block, low), step) | planar<2, 32>(offsetof(Block, high), step, 4);
  }

  TEMPER_FORCE_INLINE I32 sub_scales(int quad) const { return word(offsetof(Block, sub_scales) + 4 * quad); }
};

TEMPER_FORCE_INLINE I32 iq4_levels(I32 indices) {
  int8_t levels[16];
  TEMPER_UNROLL
  for (int i = 0; i < 16; ++i) levels[i] = quant::iq4_level(i);
  return look_up(levels, indices);
}

template <>
struct Panel<quant::IQ4_NL> : PanelBlock<quant::IQ4_NL::Block> {
  using Math = Scheme<32, 32, 8, 0, false>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return iq4_levels(planar<4, 16>(offsetof(Block, codes), step)); }
};

template <>
struct Panel<quant::IQ4_XS> : PanelBlock<quant::IQ4_XS::Block> {
  using Math = Scheme<256, 32, 8, 0, false>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return iq4_levels(planar<4, 16>(offsetof(Block, codes), step)); }

  TEMPER_FORCE_INLINE I32 sub_scales(int quad) const {
    // Each byte takes the byte that holds its field, and then shifts by its own amount.
    const I32 low = pick_bytes(word(offsetof(Block, sub_scales_low)), 0x01010000U + quad * 0x02020202U);
    const I32 high = (load_u16(start + offsetof(Block, sub_scales_high) * kLanes) >> (8 * quad)) & 0xFF;
    const I32 tops = (high << 4) | (high << 10) | (high << 16) | (high << 22);
    return less_32((low & 0x000F000F) | ((low >> 4) & 0x0F000F00) | (tops & 0x30303030));
  }
};

template <int Weights>
struct Panel<DecodedBlock<Weights>> : PanelBlock<DecodedBlock<Weights>> {
  using Math = Scheme<Weights, Weights, 8, 0, false>;
  TEMPER_FORCE_INLINE I32 codes(int step) const { return this->word(sizeof(float) + 4 * step); }
  TEMPER_FORCE_INLINE F32 scale() const { return F32(this->word(0)); }
};

}  // namespace temper::cpu::TEMPER_ISA
