#pragma once

// The paged cache. A page is row-major, [kv_heads][kPagePositions][head size], in the same blocks as weights.

#include "backends/metal/shaders/weights.h"

inline long cache_row(int page, int kv_heads, int kv_head, int cell) {
  return (long(page) * kv_heads + kv_head) * kPagePositions + cell;
}

// The encoders give the bits of quant/codec.h's encode().

struct Extremes {
  float least;
  float greatest;
  float farthest;  // From zero, with its sign; the first on a tie.
};

inline Extremes extremes_of(threadgroup const float* values) {
  Extremes result = {values[0], values[0], values[0]};
  for (int i = 1; i < 32; ++i) {
    result = {fmin(result.least, values[i]), fmax(result.greatest, values[i]),
              fabs(values[i]) > fabs(result.farthest) ? values[i] : result.farthest};
  }
  return result;
}

inline float inverse_or_zero(float scale) { return scale == 0.0F ? 0.0F : 1.0F / scale; }
inline void store_half(device quant::Half& field, float value) { *(device half*)field.bytes = half(value); }

// Stores the low nibbles of trunc((value - origin) / scale + shift), and returns the fifth bits.
inline uint store_nibbles(
    device uchar* nibbles, threadgroup const float* values, float origin, float scale, float shift, float highest) {
  const float inverse = inverse_or_zero(scale);
  uint fifth = 0;
  for (int i = 0; i < 16; ++i) {
    const uint low = uint(fmin(fmax((values[i] - origin) * inverse + shift, 0.0F), highest));
    const uint high = uint(fmin(fmax((values[i + 16] - origin) * inverse + shift, 0.0F), highest));
    nibbles[i] = uchar((low & 15U) | (high << 4));
    fifth |= ((low >> 4) << i) | ((high >> 4) << (i + 16));
  }
  return fifth;
}

inline void store_word(device uchar* bytes, uint word) {
  UNROLLED(i, 4, 4) bytes[i] = uchar(word >> (8 * i));
}

// Encodes 32 values as block `index` of a row.
inline void encode_block(int format, device uchar* row, int index, threadgroup const float* values) {
  const Extremes range = extremes_of(values);
  if (format == kFormatQ8_0) {
    device quant::Q8_0::Block& block = ((device quant::Q8_0::Block*)row)[index];
    const float scale = fabs(range.farthest) / 127.0F;
    const float inverse = inverse_or_zero(scale);
    store_half(block.scale, scale);
    for (int i = 0; i < 32; ++i) block.codes[i] = int8_t(fmin(fmax(round(values[i] * inverse), -127.0F), 127.0F));
  } else if (format == kFormatQ4_0) {
    device quant::Q4_0::Block& block = ((device quant::Q4_0::Block*)row)[index];
    const float scale = range.farthest / -8.0F;
    store_half(block.scale, scale);
    store_nibbles(block.codes, values, 0.0F, scale, 8.5F, 15.0F);
  } else if (format == kFormatQ5_0) {
    device quant::Q5_0::Block& block = ((device quant::Q5_0::Block*)row)[index];
    const float scale = range.farthest / -16.0F;
    store_half(block.scale, scale);
    store_word(block.high, store_nibbles(block.low, values, 0.0F, scale, 16.5F, 31.0F));
  } else if (format == kFormatQ4_1) {
    device quant::Q4_1::Block& block = ((device quant::Q4_1::Block*)row)[index];
    const float scale = (range.greatest - range.least) / 15.0F;
    store_half(block.scale, scale);
    store_half(block.minimum, range.least);
    store_nibbles(block.codes, values, range.least, scale, 0.5F, 15.0F);
  } else {
    device quant::Q5_1::Block& block = ((device quant::Q5_1::Block*)row)[index];
    const float scale = (range.greatest - range.least) / 31.0F;
    store_half(block.scale, scale);
    store_half(block.minimum, range.least);
    store_word(block.high, store_nibbles(block.low, values, range.least, scale, 0.5F, 31.0F));
  }
}

// A simdgroup stores one head.
inline void store_head(
    int format, device uchar* cache, long row_index, threadgroup const float* head, int width, int lane) {
  device uchar* row = cache + row_index * format_row_bytes(format, width);
  if (is_float_format(format)) {
    for (int i = lane; i < width; i += kSimdWidth) store1(format, row, i, head[i]);
  } else {
    for (int block = lane; 32 * block < width; block += kSimdWidth) encode_block(format, row, block, head + 32 * block);
  }
}
