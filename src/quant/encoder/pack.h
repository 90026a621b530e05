#pragma once

// From the numbers that an encoder chose to a block's bytes: the inverse of each format's unpack().

#include <array>

#include "quant/fields.h"
#include "quant/formats.h"

namespace temper::quant {

template <class Format>
struct Choice {
  static constexpr int kSubBlocks = Format::kWeights / Format::kScaleSpan;

  float scale = 0;
  float offset = 0;  // With sub-blocks, what each sub_min is multiplied by: minus the block's min_scale.
  std::array<int, kSubBlocks> sub_scales{};
  std::array<int, kSubBlocks> sub_mins{};
  std::array<uint8_t, Format::kWeights> codes{};  // Counted from the lowest level.
};

// Stores bits `Shift` to `Shift + Width` of each value in zeroed planes; see planar().
template <int Width, int Run, int Shift = 0, class T, size_t kCount>
void put_planes(uint8_t (&bytes)[kCount * Width / 8], const std::array<T, kCount>& values) {
  for (size_t plane = 0; plane < kCount / Run; ++plane) {
    for (size_t i = 0; i < Run; ++i) {
      const int bits = (values[plane * Run + i] >> Shift) & ((1 << Width) - 1);
      bytes[plane / (8 / Width) * Run + i] |= bits << (plane % (8 / Width) * Width);
    }
  }
}

template <size_t kCount>
std::array<int, kCount> biased(std::array<int, kCount> values, int bias) {
  for (int& value : values) value += bias;
  return values;
}

inline SixBitScales pack_six_bits(const std::array<int, 8>& scales, const std::array<int, 8>& mins) {
  SixBitScales packed{};
  for (int i = 0; i < 4; ++i) {
    packed.scales[i] = scales[i] | (scales[i + 4] >> 4 << 6);
    packed.mins[i] = mins[i] | (mins[i + 4] >> 4 << 6);
    packed.nibbles[i] = (scales[i + 4] & 15) | ((mins[i + 4] & 15) << 4);
  }
  return packed;
}

inline Q4_0::Block pack(const Choice<Q4_0>& choice) {
  Q4_0::Block block{.scale = to_half(choice.scale)};
  put_planes<4, 16>(block.codes, choice.codes);
  return block;
}

inline Q4_1::Block pack(const Choice<Q4_1>& choice) {
  Q4_1::Block block{.scale = to_half(choice.scale), .minimum = to_half(choice.offset)};
  put_planes<4, 16>(block.codes, choice.codes);
  return block;
}

inline Q5_0::Block pack(const Choice<Q5_0>& choice) {
  Q5_0::Block block{.scale = to_half(choice.scale)};
  put_planes<1, 1, 4>(block.high, choice.codes);
  put_planes<4, 16>(block.low, choice.codes);
  return block;
}

inline Q5_1::Block pack(const Choice<Q5_1>& choice) {
  Q5_1::Block block{.scale = to_half(choice.scale), .minimum = to_half(choice.offset)};
  put_planes<1, 1, 4>(block.high, choice.codes);
  put_planes<4, 16>(block.low, choice.codes);
  return block;
}

// Encoders leave out -128, which kernels that negate codes cannot take: the lowest level is -127.
inline Q8_0::Block pack(const Choice<Q8_0>& choice) {
  Q8_0::Block block{.scale = to_half(choice.scale)};
  for (int i = 0; i < Q8_0::kWeights; ++i) block.codes[i] = static_cast<int8_t>(choice.codes[i] - 127);
  return block;
}

inline Q2_K::Block pack(const Choice<Q2_K>& choice) {
  Q2_K::Block block{.scale = to_half(choice.scale), .min_scale = to_half(-choice.offset)};
  for (int i = 0; i < 16; ++i) block.sub_scales[i] = choice.sub_scales[i] | (choice.sub_mins[i] << 4);
  put_planes<2, 32>(block.codes, choice.codes);
  return block;
}

inline Q3_K::Block pack(const Choice<Q3_K>& choice) {
  Q3_K::Block block{.scale = to_half(choice.scale)};
  put_planes<1, 32, 2>(block.high, choice.codes);
  put_planes<2, 32>(block.low, choice.codes);
  put_planes<4, 8>(block.sub_scales_low, biased(choice.sub_scales, 32));
  put_planes<2, 4, 4>(block.sub_scales_high, biased(choice.sub_scales, 32));
  return block;
}

inline Q4_K::Block pack(const Choice<Q4_K>& choice) {
  Q4_K::Block block{.scale = to_half(choice.scale),
                    .min_scale = to_half(-choice.offset),
                    .sub_scales = pack_six_bits(choice.sub_scales, choice.sub_mins)};
  put_planes<4, 32>(block.codes, choice.codes);
  return block;
}

inline Q5_K::Block pack(const Choice<Q5_K>& choice) {
  Q5_K::Block block{.scale = to_half(choice.scale),
                    .min_scale = to_half(-choice.offset),
                    .sub_scales = pack_six_bits(choice.sub_scales, choice.sub_mins)};
  put_planes<1, 32, 4>(block.high, choice.codes);
  put_planes<4, 32>(block.low, choice.codes);
  return block;
}

inline Q6_K::Block pack(const Choice<Q6_K>& choice) {
  Q6_K::Block block{.scale = to_half(choice.scale)};
  put_planes<4, 64>(block.low, choice.codes);
  put_planes<2, 32, 4>(block.high, choice.codes);
  for (int i = 0; i < 16; ++i) block.sub_scales[i] = static_cast<int8_t>(choice.sub_scales[i]);
  return block;
}

inline IQ4_NL::Block pack(const Choice<IQ4_NL>& choice) {
  IQ4_NL::Block block{.scale = to_half(choice.scale)};
  put_planes<4, 16>(block.codes, choice.codes);
  return block;
}

inline IQ4_XS::Block pack(const Choice<IQ4_XS>& choice) {
  IQ4_XS::Block block{.scale = to_half(choice.scale)};
  put_planes<2, 1, 4>(block.sub_scales_high.bytes, biased(choice.sub_scales, 32));
  put_planes<4, 1>(block.sub_scales_low, biased(choice.sub_scales, 32));
  put_planes<4, 16>(block.codes, choice.codes);
  return block;
}

template <class Format>
concept Encodable = requires(Choice<Format> choice) { pack(choice); };

}  // namespace temper::quant
