#pragma once

#include "quant/block.h"
#include "quant/codebooks/levels.h"

namespace temper {
namespace quant {

// weight = scale * iq4_level(code)
struct IQ4_NL {
  static TEMPER_CONSTANT constexpr int kWeights = 32;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    uint8_t codes[16];  // Weights 0 to 15 in the low nibbles, 16 to 31 in the high.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = iq4_level(planar<4, 16>(block.codes, group, i));
    return result;
  }
};

}  // namespace quant
}  // namespace temper
