#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// Ternary weights in two bits: weight = scale * (code - 1)
struct TQ2_0 {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 256;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t codes[64];  // Planes of 32.
    Half scale;
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(planar<2, 32>(block.codes, group, i) - 1);
    return result;
  }
};

}  // namespace quant
}  // namespace temper
