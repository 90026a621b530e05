#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// Sixteen sub-blocks of 16: weight = scale * sub_scale * (code - 4)
struct Q3_K {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 16;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t high[32];            // Bit 2 of each code, in planes of 32.
    uint8_t low[64];             // Bits 0 and 1, in planes of 32.
    uint8_t sub_scales_low[8];   // Four bits each, in planes of 8.
    uint8_t sub_scales_high[4];  // Two bits each, in planes of 4.
    Half scale;
  };

  // -32 to 31.
  static TEMPER_INLINE int sub_scale(TEMPER_DEVICE const Block& block, int sub_block) {
    const int low = field<4>(block.sub_scales_low[sub_block & 7], sub_block >> 3);
    const int high = field<2>(block.sub_scales_high[sub_block & 3], sub_block >> 2);
    return low + 16 * high - 32;
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const float scale = block.scale.value() * float(sub_scale(block, group));
    Group result = {{}, scale, 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) {
      result.codes[i] = int8_t(planar<2, 32>(block.low, group, i) + 4 * planar<1, 32>(block.high, group, i) - 4);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
