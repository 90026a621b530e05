#pragma once

#include "quant/lattice.h"

namespace temper {
namespace quant {

// Ternary points of 8 weights, in sub-blocks of 16: weight = scale * (2 * sub_scale + 1) * (point +- 1/8)
struct IQ1_M {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 16;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t points_low[32];
    uint8_t points_high[16];  // A nibble a point: bits 8 to 10 of its index, and whether the shift is down.
    Word16 scales[4];         // Four 3-bit scales, then a nibble of the block's f16 scale.
  };

  static TEMPER_INLINE float scale(TEMPER_DEVICE const Block& block) {
    int bits = 0;
    for (int i = 0; i < 4; ++i) bits |= (block.scales[i].bits() >> 12) << (4 * i);
    return from_f16_bits(uint16_t(bits));
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const int sub_scale = field<3>(block.scales[group >> 2].bits(), group & 3);
    Group result = {{}, scale(block) * float(2 * sub_scale + 1) * 0.125F, 0.0F};
    for (int octet = 0; octet < 2; ++octet) {
      const int high = field<4>(block.points_high[group], octet);
      put_shifted(result, octet, iq1_point(block.points_low[2 * group + octet] + 256 * (high & 7)), high >= 8);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
