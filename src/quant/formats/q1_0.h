#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// weight = scale for a set bit, -scale for a clear one
struct Q1_0 {
  static TEMPER_CONSTANT constexpr int kWeights = 128;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 128;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    Word16 signs[8];  // In the order of the weights.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    const uint32_t signs = block.signs[group].bits();
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(2 * field<1>(signs, i) - 1);
    return result;
  }
};

}  // namespace quant
}  // namespace temper
