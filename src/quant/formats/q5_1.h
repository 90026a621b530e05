#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// weight = scale * code + minimum
struct Q5_1 {
  static TEMPER_CONSTANT constexpr int kWeights = 32;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = true;

  struct Block {
    Half scale;
    Half minimum;
    uint8_t high[4];  // Bit 4 of each code, in the order of the weights.
    uint8_t low[16];  // Weights 0 to 15 in the low nibbles, 16 to 31 in the high.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), block.minimum.value()};
    const uint32_t high = block.high[2 * group] | (block.high[2 * group + 1] << 8);
    for (int i = 0; i < kGroupWeights; ++i) {
      result.codes[i] = int8_t(planar<4, 16>(block.low, group, i) + 16 * field<1>(high, i));
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
