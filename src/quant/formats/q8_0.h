#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// weight = scale * code
struct Q8_0 {
  static TEMPER_CONSTANT constexpr int kWeights = 32;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    Half scale;
    int8_t codes[32];
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = block.codes[kGroupWeights * group + i];
    return result;
  }
};

}  // namespace quant
}  // namespace temper
