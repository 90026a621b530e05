#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// weight = scale * (code - 1)
struct Q2_0 {
  static TEMPER_CONSTANT constexpr int kWeights = 64;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 64;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    Word32 codes[4];  // Two bits each, in the order of the weights.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    const uint32_t codes = block.codes[group].bits();
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(field<2>(codes, i) - 1);
    return result;
  }
};

}  // namespace quant
}  // namespace temper
