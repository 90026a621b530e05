#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// Sixteen sub-blocks of 16: weight = scale * sub_scale * code - min_scale * sub_min
struct Q2_K {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 16;
  static TEMPER_CONSTANT constexpr bool kHasOffset = true;

  struct Block {
    uint8_t sub_scales[16];  // The scale in the low nibble, the minimum in the high.
    uint8_t codes[64];       // Planes of 32.
    Half scale;
    Half min_scale;
  };

  // 0 to 15.
  static TEMPER_INLINE int sub_scale(TEMPER_DEVICE const Block& block, int sub_block) {
    return block.sub_scales[sub_block] & 15;
  }

  // 0 to 15.
  static TEMPER_INLINE int sub_min(TEMPER_DEVICE const Block& block, int sub_block) {
    return block.sub_scales[sub_block] >> 4;
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const float scale = block.scale.value() * float(sub_scale(block, group));
    const float minimum = block.min_scale.value() * float(sub_min(block, group));
    Group result = {{}, scale, -minimum};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(planar<2, 32>(block.codes, group, i));
    return result;
  }
};

}  // namespace quant
}  // namespace temper
