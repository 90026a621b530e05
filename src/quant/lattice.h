#pragma once

// Shared by the IQ1, IQ2 and IQ3 formats, which store four or eight weights as the index of a point in a codebook.
// A point is one byte a weight, the first weight in the lowest byte.

#include "quant/block.h"
#include "quant/codebooks/lattices.h"

namespace temper {
namespace quant {

// Eight signs stored in seven bits: the eighth makes the number of negatives even.
TEMPER_INLINE int with_parity(int signs) {
  int parity = signs ^ (signs >> 4);
  parity ^= parity >> 2;
  parity ^= parity >> 1;
  return signs | ((parity & 1) << 7);
}

TEMPER_INLINE void put_four(TEMPER_THREAD Group& group, int first, uint32_t codes) {
  group.codes[first] = int8_t(codes);
  group.codes[first + 1] = int8_t(codes >> 8);
  group.codes[first + 2] = int8_t(codes >> 16);
  group.codes[first + 3] = int8_t(codes >> 24);
}

// Negates the bytes picked by the low four bits of `signs`. No magnitude is zero, so no carry leaves its byte.
TEMPER_INLINE uint32_t apply_signs(uint32_t magnitudes, int signs) {
  const uint32_t negative = (uint32_t(signs & 15) * 0x00204081U) & 0x01010101U;
  return (magnitudes ^ (negative * 0xFFU)) + negative;
}

// Sets codes 8 * octet to 8 * octet + 7.
TEMPER_INLINE void put_signed(TEMPER_THREAD Group& group, int octet, uint32_t first, uint32_t second, int signs) {
  put_four(group, 8 * octet, apply_signs(first, signs));
  put_four(group, 8 * octet + 4, apply_signs(second, signs >> 4));
}

TEMPER_INLINE void put_signed(TEMPER_THREAD Group& group, int octet, uint64_t point, int signs) {
  put_signed(group, octet, uint32_t(point), uint32_t(point >> 32), signs);
}

// An IQ1 weight is -1, 0 or 1, shifted up or down by an eighth. The codebook holds eighths, shifted up: -7, 1 and 9.
// Shifting down takes 2 from each byte, with the top bits flipped around the subtraction so that none borrows.
TEMPER_INLINE void put_shifted(TEMPER_THREAD Group& group, int octet, uint64_t point, bool down) {
  const uint32_t shift = down ? 0x02020202U : 0U;
  put_four(group, 8 * octet, ((uint32_t(point) ^ 0x80808080U) - shift) ^ 0x80808080U);
  put_four(group, 8 * octet + 4, ((uint32_t(point >> 32) ^ 0x80808080U) - shift) ^ 0x80808080U);
}

}  // namespace quant
}  // namespace temper
