#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// Ternary weights, five to a byte: weight = scale * (digit - 1)
struct TQ1_0 {
  static TEMPER_CONSTANT constexpr int kWeights = 256;
  static TEMPER_CONSTANT constexpr int kScaleSpan = 256;
  static TEMPER_CONSTANT constexpr bool kHasOffset = false;

  struct Block {
    uint8_t head[32];    // Weights 0 to 159, in planes of 32.
    uint8_t middle[16];  // Weights 160 to 239, in planes of 16.
    uint8_t tail[4];     // Weights 240 to 255, in planes of 4.
    Half scale;
  };

  // A byte is a fraction of 256, written in base 3. Multiplying by 3^place drops the digits before that place.
  static TEMPER_INLINE int digit(int byte, int place) {
    const int power = place == 4 ? 81 : field<8>(0x1B090301U, place);
    return (((byte * power) & 255) * 3) >> 8;
  }

  static TEMPER_INLINE Group unpack(TEMPER_DEVICE const Block& block, int group) {
    Group result = {{}, block.scale.value(), 0.0F};
    if (group < 15) {
      TEMPER_DEVICE const uint8_t* bytes = group < 10 ? &block.head[kGroupWeights * (group & 1)] : &block.middle[0];
      const int place = group < 10 ? group >> 1 : group - 10;
      for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(digit(bytes[i], place) - 1);
    } else {
      for (int i = 0; i < kGroupWeights; ++i) result.codes[i] = int8_t(digit(block.tail[i & 3], i >> 2) - 1);
    }
    return result;
  }
};

}  // namespace quant
}  // namespace temper
