#pragma once

#include "quant/lattice.h"

namespace temper {
namespace quant {

// Ternary points of 8 weights, in sub-blocks of 32: weight = scale * (2 * sub_scale + 1) * (point +- 1/8)
struct IQ1_S {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    uint8_t points_low[32];
    Word16 sub_blocks[8];  // Bits 8 to 10 of four indices, a 3-bit scale, and whether the shift is down.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const uint32_t word = block.sub_blocks[group >> 1].bits();
    Group result = {{}, block.scale.value() * float(2 * field<3>(word, 4) + 1) * 0.125F, 0.0F};
    for (int octet = 0; octet < 2; ++octet) {
      const int slot = 2 * group + octet;
      const int point = block.points_low[slot] + 256 * field<3>(word, slot & 3);
      put_shifted(result, octet, iq1_point(point), word >= 0x8000U);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
