#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// Sixteen sub-blocks of 16: weight = scale * sub_scale * (code - 32)
struct Q6_K {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 16;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t low[128];  // Bits 0 to 3 of each code, in planes of 64.
    uint8_t high[64];  // Bits 4 and 5, in planes of 32.
    int8_t sub_scales[16];
    Half scale;
  };

  // -128 to 127.
  static TEMPER_INLINE int sub_scale(TEMPER_DEVICE const Block& block, int sub_block) {
    return block.sub_scales[sub_block];
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const float scale = block.scale.value() * float(sub_scale(block, group));
    Group result = {{}, scale, 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) {
      result.codes[i] = int8_t(planar<4, 64>(block.low, group, i) + 16 * planar<2, 32>(block.high, group, i) - 32);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
