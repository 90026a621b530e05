#pragma once

#include "quant/lattice.h"

namespace temper {
namespace quant {

// Points of 4 weights, in sub-blocks of 32: weight = scale * (2 * sub_scale + 1) * sign * point
struct IQ3_S {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    uint8_t points_low[64];
    uint8_t points_high[8];  // Bit 8 of each index, in order.
    uint8_t signs[32];
    uint8_t sub_scales[4];  // Four bits each, in order.
  };

  static TEMPER_INLINE uint32_t point(TEMPER_DEVICE const Block& block, int slot) {
    return iq3_s_point(block.points_low[slot] + 256 * field<1>(block.points_high[slot >> 3], slot & 7));
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const int sub_scale = field<4>(block.sub_scales[group >> 2], (group >> 1) & 1);
    Group result = {{}, block.scale.value() * float(2 * sub_scale + 1), 0.0F};
    for (int octet = 0; octet < 2; ++octet) {
      const int slot = 2 * group + octet;
      put_signed(result, octet, point(block, 2 * slot), point(block, 2 * slot + 1), block.signs[slot]);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
