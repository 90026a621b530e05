#pragma once

#include "quant/block.h"
#include "quant/codebooks/levels.h"

namespace temper {
namespace quant {

// The Open Compute Project's microscaling format: weight = 2^(exponent - 127) * E2M1(code)
struct MXFP4 {
  static TEMPER_CONSTANT constexpr int kWeights = 32;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 32;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t exponent;
    uint8_t codes[16];  // Weights 0 to 15 in the low nibbles, 16 to 31 in the high.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    // Halved, because the levels are doubled. The two smallest results are subnormal.
    const uint32_t exponent = block.exponent;
    const float scale = from_f32_bits(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
    Group result = {{}, scale, 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = fp4_level(planar<4, 16>(block.codes, group, i));
    return result;
  }
};

}  // namespace quant
}  // namespace temper
