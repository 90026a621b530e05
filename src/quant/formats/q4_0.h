#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// weight = scale * (code - 8)
struct Q4_0 {
  static TEMPER_CONSTANT constexpr int kWeights = 32;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    uint8_t codes[16];  // Weights 0 to 15 in the low nibbles, 16 to 31 in the high.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(planar<4, 16>(block.codes, group, i) - 8);
    return result;
  }
};

}  // namespace quant
}  // namespace temper
