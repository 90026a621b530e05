#pragma once

// What every header in quant/formats provides. A format is a struct, named as its DType, with:
//
//   kWeights    weights a block
//   kScaleSpan  consecutive weights that share one scale and offset: 16 or a multiple of it
//   kHasOffset  true: codes are unsigned and there is an offset. False: codes are centred and the offset is zero
//   Block       the layout in a GGUF file, aligned to one byte
//   unpack      (block, group) gives weights 16 * group to 16 * group + 15 as a Group
//
// These headers compile as host C++, as CUDA device code and as Metal, so they keep to the language that all share.

#include "quant/portable.h"

namespace temper {
namespace quant {

TEMPER_CONSTANT constexpr int kGroupWeights = 16;

// weight = scale * code + offset. Wherever there is an offset the product is exact, so a fused multiply-add agrees.
struct Group {
  int8_t codes[kGroupWeights];
  float scale;
  float offset;
};

// Adds no offset where a format has none, which would turn a weight of -0 into +0.
template <class Format>
TEMPER_INLINE float weight(TEMPER_THREAD const Group& group, int index) {
  const float scaled = group.scale * float(group.codes[index]);
  return Format::kHasOffset ? scaled + group.offset : scaled;
}

// Little-endian fields that need no alignment.
struct Word16 {
  uint8_t bytes[2];

  TEMPER_INLINE uint16_t bits() const TEMPER_DEVICE { return uint16_t(bytes[0] | (bytes[1] << 8)); }
};

struct Word32 {
  uint8_t bytes[4];

  TEMPER_INLINE uint32_t bits() const TEMPER_DEVICE {
    return uint32_t(bytes[0]) | (uint32_t(bytes[1]) << 8) | (uint32_t(bytes[2]) << 16) | (uint32_t(bytes[3]) << 24);
  }
};

struct Half {
  uint8_t bytes[2];

  TEMPER_INLINE uint16_t bits() const TEMPER_DEVICE { return uint16_t(bytes[0] | (bytes[1] << 8)); }
  TEMPER_INLINE float value() const TEMPER_DEVICE { return from_f16_bits(bits()); }
};

// The index-th field of `Width` bits, counting from the least significant.
template <int Width>
TEMPER_INLINE int field(uint32_t bits, int index) {
  return int((bits >> (Width * index)) & ((1U << Width) - 1));
}

// Most formats store codes in planes. Each run of `Run` bytes holds 8 / Width planes of `Run` consecutive weights,
// the first plane in every byte's lowest bits. This is the field of weight 16 * group + index.
template <int Width, int Run>
TEMPER_INLINE int planar(TEMPER_DEVICE const uint8_t* bytes, int group, int index) {
  const unsigned plane = unsigned(group) / (Run / kGroupWeights);
  const unsigned column = unsigned(group) % (Run / kGroupWeights) * kGroupWeights;
  TEMPER_DEVICE const uint8_t* first = bytes + plane / (8 / Width) * Run + column;
  return field<Width>(first[index], int(plane % (8 / Width)));
}

}  // namespace quant
}  // namespace temper
