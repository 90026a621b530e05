#pragma once

#include "quant/lattice.h"

namespace temper {
namespace quant {

// Points of 8 weights, in sub-blocks of 16: weight = scale * (sub_scale + 1/2) / 4 * sign * point
struct IQ2_S {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 16;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    uint8_t points_low[32];
    uint8_t signs[32];
    uint8_t points_high[8];  // Bits 8 and 9 of each index, in order.
    uint8_t sub_scales[8];   // Four bits each, in order.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const int sub_scale = field<4>(block.sub_scales[group >> 1], group & 1);
    Group result = {{}, block.scale.value() * (0.5F + float(sub_scale)) * 0.25F, 0.0F};
    for (int octet = 0; octet < 2; ++octet) {
      const int slot = 2 * group + octet;
      const int point = block.points_low[slot] + 256 * field<2>(block.points_high[slot >> 2], slot & 3);
      put_signed(result, octet, iq2_s_point(point), block.signs[slot]);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
