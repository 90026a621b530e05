#pragma once

#include "quant/block.h"

namespace temper {
namespace quant {

// The eight 6-bit scales and minimums of Q4_K and Q5_K. Sub-blocks 0 to 3 have the low six bits of `scales` and `mins`.
// Sub-blocks 4 to 7 have the top two bits of those bytes, above a nibble of `nibbles`.
struct SixBitScales {
  uint8_t scales[4];
  uint8_t mins[4];
  uint8_t nibbles[4];  // The scale's is the low one.

  TEMPER_INLINE int scale(int sub_block) const TEMPER_DEVICE {
    const int i = sub_block & 3;
    return sub_block < 4 ? scales[i] & 63 : (nibbles[i] & 15) | ((scales[i] >> 6) << 4);
  }

  TEMPER_INLINE int minimum(int sub_block) const TEMPER_DEVICE {
    const int i = sub_block & 3;
    return sub_block < 4 ? mins[i] & 63 : (nibbles[i] >> 4) | ((mins[i] >> 6) << 4);
  }
};

}  // namespace quant
}  // namespace temper
