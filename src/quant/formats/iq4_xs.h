#pragma once

#include "quant/block.h"
#include "quant/codebooks/levels.h"

namespace temper {
namespace quant {

// Eight sub-blocks of 32: weight = scale * sub_scale * iq4_level(code)
struct IQ4_XS {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    Word16 sub_scales_high;     // Two bits each, in order.
    uint8_t sub_scales_low[4];  // Four bits each, in order.
    uint8_t codes[128];         // Planes of 16.
  };

  // -32 to 31.
  static TEMPER_INLINE int sub_scale(TEMPER_DEVICE const Block& block, int sub_block) {
    const int low = field<4>(block.sub_scales_low[sub_block >> 1], sub_block & 1);
    return low + 16 * field<2>(block.sub_scales_high.bits(), sub_block) - 32;
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    const float scale = block.scale.value() * float(sub_scale(block, group >> 1));
    Group result = {{}, scale, 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = iq4_level(planar<4, 16>(block.codes, group, i));
    return result;
  }
};

}  // namespace quant
}  // namespace temper
