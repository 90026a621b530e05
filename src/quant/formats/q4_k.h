#pragma once

#include "quant/block.h"
#include "quant/six_bit_scales.h"

namespace temper {
namespace quant {

// Eight sub-blocks of 32: weight = scale * sub_scale * code - min_scale * sub_min
struct Q4_K {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = true;

  struct Block {
    Half scale;
    Half min_scale;
    SixBitScales sub_scales;
    uint8_t codes[128];  // Planes of 32.
  };

  // 0 to 63.
  static TEMPER_INLINE int sub_scale(TEMPER_DEVICE const Block& block, int sub_block) {
    return block.sub_scales.scale(sub_block);
  }

  // 0 to 63.
  static TEMPER_INLINE int sub_min(TEMPER_DEVICE const Block& block, int sub_block) {
    return block.sub_scales.minimum(sub_block);
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const float scale = block.scale.value() * float(sub_scale(block, group >> 1));
    const float minimum = block.min_scale.value() * float(sub_min(block, group >> 1));
    Group result = {{}, scale, -minimum};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(planar<4, 32>(block.codes, group, i));
    return result;
  }
};

}  // namespace quant
}  // namespace temper
