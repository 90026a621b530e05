#pragma once

#include "quant/lattice.h"

namespace temper {
namespace quant {

// Points of 8 weights, in sub-blocks of 32: weight = scale * (sub_scale + 1/2) / 4 * sign * point
struct IQ2_XXS {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    struct SubBlock {
      uint8_t points[4];
      Word32 signs_and_scale;  // Seven bits of signs for each point, then a 4-bit scale.
    } sub_blocks[8];
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    TEMPER_DEVICE const Block::SubBlock& sub_block = block.sub_blocks[group >> 1];
    const uint32_t word = sub_block.signs_and_scale.bits();
    Group result = {{}, block.scale.value() * (0.5F + float(word >> 28)) * 0.25F, 0.0F};
    for (int octet = 0; octet < 2; ++octet) {
      const int slot = 2 * (group & 1) + octet;
      put_signed(result, octet, iq2_xxs_point(sub_block.points[slot]), with_parity(field<7>(word, slot)));
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
