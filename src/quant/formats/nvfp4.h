#pragma once

#include "quant/block.h"
#include "quant/codebooks/levels.h"

namespace temper {
namespace quant {

// Four sub-blocks of 16: weight = E4M3(scale) * E2M1(code)
struct NVFP4 {
  static TEMPER_CONSTANT constexpr int kWeights = 64;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 16;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t scales[4];  // Unsigned E4M3 floats. 0x7F, that format's NaN, counts as zero.
    uint8_t codes[32];  // Planes of 8.
  };

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    // Moved into an f16's fields, an E4M3 float is 256 times too small; and the levels are doubled.
    const int e4m3 = block.scales[group];
    const float scale = e4m3 == 0x7F ? 0.0F : from_f16_bits(uint16_t((e4m3 & 0x7F) << 7)) * 128.0F;
    Group result = {{}, scale, 0.0F};
    for (int i = 0; i < kGroupWeights; ++i) {
      result.codes[i] = fp4_level(field<4>(block.codes[8 * group + (i & 7)], i >> 3));
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
