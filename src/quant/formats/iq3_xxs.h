#pragma once

#include "quant/lattice.h"

namespace temper {
namespace quant {

// Points of 4 weights, in sub-blocks of 32: weight = scale * (sub_scale + 1/2) / 2 * sign * point
struct IQ3_XXS {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    uint8_t points[64];
    Word32 signs_and_scales[8];  // Seven bits of signs for each pair of points, then a 4-bit scale.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const uint32_t word = block.signs_and_scales[group >> 1].bits();
    Group result = {{}, block.scale.value() * (0.5F + float(word >> 28)) * 0.5F, 0.0F};
    for (int octet = 0; octet < 2; ++octet) {
      const int slot = 4 * group + 2 * octet;
      const int signs = with_parity(field<7>(word, 2 * (group & 1) + octet));
      put_signed(result, octet, iq3_xxs_point(block.points[slot]), iq3_xxs_point(block.points[slot + 1]), signs);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
