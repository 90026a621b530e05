#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// weight = scale * code + minimum
struct Q4_1 {
  static TEMPER_CONSTANT constexpr int kWeights = 32;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = true;

  struct Block {
    Half scale;
    Half minimum;
    uint8_t codes[16];  // Weights 0 to 15 in the low nibbles, 16 to 31 in the high.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), block.minimum.value()};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(planar<4, 16>(block.codes, group, i));
    return result;
  }
};

}  // namespace quant
}  // namespace temper
