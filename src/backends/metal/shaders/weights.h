#pragma once

// Reads a row of any weight or cache format, 16 elements at a time, from the file's own layout.

#include "backends/metal/shaders/elements.h"
#include "quant/formats.h"

#define FORMAT_ID(name, id, weights, bytes) constant constexpr int kFormat##name = id;
TEMPER_BLOCK_FORMATS(FORMAT_ID)

struct Sixteen {
  float4 parts[4];
};

// element = scale * code + offset
struct Codes {
  Sixteen codes;
  float scale;
  float offset;
};

inline long format_row_bytes(int format, int width) {
#define ROW_BYTES(name, id, weights, bytes) \
  if (format == id) return long(width / weights) * bytes;
  TEMPER_BLOCK_FORMATS(ROW_BYTES)
  return long(width) * element_bytes(format);
}

// Any format, through the decoder that all back ends share.
template <class Format>
inline Codes unpack_codes(device const typename Format::Block& block, int group, Format) {
  const quant::Group unpacked = Format::unpack(block, group);
  Codes result = {{}, unpacked.scale, unpacked.offset};
  UNROLLED(i, 16, 16) result.codes.parts[i / 4][i % 4] = float(unpacked.codes[i]);
  return result;
}

inline bool has_offset(int format) {
#define HAS_OFFSET(name, id, weights, bytes) \
  if (format == id) return quant::name::kHasOffset;
  TEMPER_BLOCK_FORMATS(HAS_OFFSET)
  return false;
}

// The usual formats have overloads, below, that load whole words and mask four codes an instruction.

// 16 bytes that are aligned to 2, as those of any block of even size are.
inline uint4 load_words(device const uchar* bytes) {
  device const packed_ushort4* halves = (device const packed_ushort4*)bytes;
  return uint4(as_type<uint2>(ushort4(halves[0])), as_type<uint2>(ushort4(halves[1])));
}

inline uint4 load_aligned_words(device const uchar* bytes) { return *(device const uint4*)bytes; }
inline float load_half(device const quant::Half& field) { return float(*(device const half*)field.bytes); }

// The bits of each byte that `mask` leaves after a shift.
inline uint4 byte_fields(uint4 words, int shift, uint mask) { return (words >> uint(shift)) & (mask * 0x01010101U); }

// Spreads 16 bits over 16 bytes, as bit 4 of each.
inline uint4 fifth_bits(device const uchar* bytes) {
  const uint4 nibbles = (uint4(uint(*(device const ushort*)bytes)) >> uint4(0U, 4U, 8U, 12U)) & 15U;
  return (nibbles * 0x02040810U) & 0x10101010U;
}

// Each byte less `centre`, exactly. Apple's GPUs extract a byte, or convert an integer, at a quarter of the rate at
// which they mask and add, and that would bound decoding. So two bytes at a time become the f16 numbers 1024 + byte.
inline Sixteen byte_codes(uint4 words, float centre) {
  const uint4 even = (words & 0x00FF00FFU) | 0x64006400U;
  const uint4 odd = ((words >> 8U) & 0x00FF00FFU) | 0x64006400U;
  Sixteen result;
  UNROLLED(i, 4, 4) result.parts[i] = float4(as_type<half4>(uint2(even[i], odd[i])).xzyw) - (1024.0F + centre);
  return result;
}

inline Codes unpack_codes(device const quant::Q4_0::Block& block, int group, quant::Q4_0) {
  return {byte_codes(byte_fields(load_words(block.codes), 4 * group, 15), 8.0F), load_half(block.scale), 0.0F};
}

inline Codes unpack_codes(device const quant::Q4_1::Block& block, int group, quant::Q4_1) {
  const uint4 words = byte_fields(load_words(block.codes), 4 * group, 15);
  return {byte_codes(words, 0.0F), load_half(block.scale), load_half(block.minimum)};
}

inline Codes unpack_codes(device const quant::Q5_0::Block& block, int group, quant::Q5_0) {
  const uint4 words = byte_fields(load_words(block.low), 4 * group, 15) | fifth_bits(block.high + 2 * group);
  return {byte_codes(words, 16.0F), load_half(block.scale), 0.0F};
}

inline Codes unpack_codes(device const quant::Q5_1::Block& block, int group, quant::Q5_1) {
  const uint4 words = byte_fields(load_words(block.low), 4 * group, 15) | fifth_bits(block.high + 2 * group);
  return {byte_codes(words, 0.0F), load_half(block.scale), load_half(block.minimum)};
}

inline Codes unpack_codes(device const quant::Q8_0::Block& block, int group, quant::Q8_0) {
  const uint4 words = load_words((device const uchar*)block.codes + 16 * group) ^ 0x80808080U;
  return {byte_codes(words, 128.0F), load_half(block.scale), 0.0F};
}

// Q4_K and Q5_K open with the same 16 bytes, two f16 factors and a SixBitScales, which one load fetches.
inline Codes sub_block_codes(device const uchar* header_bytes, int sub_block, uint4 words) {
  const uint4 header = load_aligned_words(header_bytes);
  const uint4 bytes = header >> uint(8 * (sub_block & 3));
  const uint2 six_bits =
      sub_block < 4 ? bytes.yz & 63U : (uint2(bytes.w, bytes.w >> 4) & 15U) | ((bytes.yz >> 2U) & 48U);
  const float2 factors = float2(as_type<half2>(header.x)) * float2(six_bits);
  return {byte_codes(words, 0.0F), factors.x, -factors.y};
}

// The low nibbles of a Q4_K or Q5_K group.
inline uint4 plane_nibbles(device const uchar* planes, int group) {
  return byte_fields(load_aligned_words(planes + 32 * (group >> 2) + 16 * (group & 1)), 2 * (group & 2), 15);
}

inline Codes unpack_codes(device const quant::Q4_K::Block& block, int group, quant::Q4_K) {
  return sub_block_codes((device const uchar*)&block, group >> 1, plane_nibbles(block.codes, group));
}

inline Codes unpack_codes(device const quant::Q5_K::Block& block, int group, quant::Q5_K) {
  const uint4 high = byte_fields(load_aligned_words(block.high + 16 * (group & 1)), group >> 1, 1);
  return sub_block_codes((device const uchar*)&block, group >> 1, plane_nibbles(block.low, group) | (high << 4U));
}

inline Codes unpack_codes(device const quant::Q6_K::Block& block, int group, quant::Q6_K) {
  const uint4 low = byte_fields(load_words(block.low + 64 * (group >> 3) + 16 * (group & 3)), group & 4, 15);
  const uint4 high = byte_fields(load_words(block.high + 32 * (group >> 3) + 16 * (group & 1)), group & 6, 3);
  const float scale = load_half(block.scale) * float(block.sub_scales[group]);
  return {byte_codes(low | (high << 4U), 32.0F), scale, 0.0F};
}

// How to read a row. Only floats can be ragged, which is to end within a group.
struct RowType {
  int format;
  int width;
  bool ragged;
};

inline Sixteen load_last_floats(RowType type, device const uchar* row, int group) {
  Sixteen result;
  UNROLLED(i, 4, 4) result.parts[i] = load4_before(type.format, row, 16 * group + 4 * i, type.width, 0.0F, true);
  return result;
}

// Elements 16 * group to 16 * group + 15 of a float row, with zeros past its width.
HOT Sixteen load_floats(RowType type, device const uchar* row, int group) {
  if (type.ragged && 16 * group + 16 > type.width) return load_last_floats(type, row, group);
  const long first = 16 * long(group);
  return {{load4(type.format, row, first), load4(type.format, row, first + 4), load4(type.format, row, first + 8),
           load4(type.format, row, first + 12)}};
}

inline Codes load_codes(RowType type, device const uchar* row, int group) {
  switch (type.format) {
#define UNPACK(name, id, weights, bytes)                                                       \
  case id:                                                                                     \
    return unpack_codes(((device const quant::name::Block*)row)[uint(group) / (weights / 16)], \
                        int(uint(group) % (weights / 16)), quant::name());
    TEMPER_BLOCK_FORMATS(UNPACK)
    default:
      return {load_floats(type, row, group), 1.0F, 0.0F};
  }
}

inline Sixteen load_elements(RowType type, device const uchar* row, int group) {
  const Codes loaded = load_codes(type, row, group);
  if (is_float_format(type.format)) return loaded.codes;
  Sixteen result;
  UNROLLED(i, 4, 4) result.parts[i] = fma(loaded.codes.parts[i], float4(loaded.scale), float4(loaded.offset));
  return result;
}

// The order of these sums is part of a decode row's arithmetic.
inline float dot16(thread const Sixteen& a, thread const Sixteen& b) {
  const float4 first = fma(a.parts[1], b.parts[1], a.parts[0] * b.parts[0]);
  return sum_of(fma(a.parts[3], b.parts[3], fma(a.parts[2], b.parts[2], first)));
}
