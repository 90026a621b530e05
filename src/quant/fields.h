#pragma once

// Writing the fields of a block, on the host.

#include "core/half.h"
#include "quant/block.h"

namespace temper::quant {

inline Word16 to_word16(uint16_t bits) { return {{static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8)}}; }

inline Half to_half(float value) {
  const Word16 word = to_word16(float_to_f16(value));
  return {{word.bytes[0], word.bytes[1]}};
}

}  // namespace temper::quant
