#pragma once

// Converts one head's page of the cache to floats, in the same order: keys as panels, values row by row. The floats
// are exactly those of the shared decoder.

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/panel_formats.h"

namespace temper::cpu::TEMPER_ISA {

// `count` is in elements. Each of these also fetches as many bytes as it reads, from `ahead` on.
template <class Elements>
void expand_floats(const std::byte* page, int count, const std::byte* ahead, float* out) {
  for (int first = 0; first < count; first += 16) {
    prefetch(ahead + first * Elements::kBytes);
    TEMPER_UNROLL
    for (int i = 0; i < 16; i += kLanes) store(out + first + i, Elements::read(page + (first + i) * Elements::kBytes));
  }
}

// code * scale + offset, where the offset takes in the format's zero. Both products are exact.
template <class Math>
TEMPER_FORCE_INLINE F32 dequantize(I32 codes, F32 scale, F32 min) {
  if (Math::kSigned) return to_float(codes) * scale;
  return fma(to_float(codes), scale, Math::kHasMin ? min : scale * static_cast<float>(-Math::kZero));
}

template <class Format>
void expand_keys(const std::byte* page, int count, const std::byte* ahead, float* out) {
  using Source = Panel<Format>;
  using Math = typename Source::Math;
  constexpr int kBlockBytes = Source::kBytes * kLanes;
  for (int block = 0; block < count / (32 * kLanes); ++block) {
    prefetch(ahead + block * kBlockBytes, kBlockBytes);
    const Source source{{page + block * kBlockBytes}};
    const F32 scale = source.scale();
    F32 min = {};
    if constexpr (Math::kHasMin) min = source.min();
    TEMPER_UNROLL
    for (int step = 0; step < Math::kSteps; ++step) {
      const I32 codes = source.codes(step);
      TEMPER_UNROLL
      for (int i = 0; i < 4; ++i, out += kLanes) {
        const I32 code = Math::kSigned ? codes << (24 - 8 * i) >> 24 : pick_bytes(codes, 0x80808000U + i);
        store(out, dequantize<Math>(code, scale, min));
      }
    }
  }
}

// The codes of weights `first` on, from a block as the file has it.
template <class Block>
TEMPER_FORCE_INLINE I32 row_codes(const Block& block, int first) {
  const auto nibbles = [&](const uint8_t* bytes) { return (load_i8(bytes + first % 16) >> (first / 16 * 4)) & 15; };
  if constexpr (requires { block.high; }) {
    const I32 bit = splat(1) << (lane_indices() + first);
    return nibbles(block.low) | (((splat_word(block.high) & bit) == bit) & 16);
  } else if constexpr (sizeof(block.codes) == 16) {
    return nibbles(block.codes);
  } else {
    return load_i8(block.codes + first);
  }
}

template <class Format>
void expand_values(const std::byte* page, int count, const std::byte* ahead, float* out) {
  using Block = typename Format::Block;
  using Math = typename Panel<Format>::Math;
  const auto half = [](const quant::Half& field) {
    const auto bits = load<int16_t>(&field) - I16{};
    return load_f16(&bits);
  };
  for (int index = 0; index < count / 32; ++index) {
    prefetch(ahead + index * sizeof(Block));
    const Block& block = reinterpret_cast<const Block*>(page)[index];
    const F32 scale = half(block.scale);
    F32 min = {};
    if constexpr (Math::kHasMin) min = half(block.minimum);
    F32 values[32 / kLanes];
    TEMPER_UNROLL
    for (int i = 0; i < 32 / kLanes; ++i) values[i] = dequantize<Math>(row_codes(block, i * kLanes), scale, min);
    TEMPER_UNROLL
    for (int i = 0; i < 32 / kLanes; ++i, out += kLanes) store(out, values[i]);
  }
}

using ExpandPage = void (*)(const std::byte* page, int count, const std::byte* ahead, float* out);

inline ExpandPage page_expander(DType dtype, bool keys) {
  const auto either = [&]<class Format>(Format) { return keys ? expand_keys<Format> : expand_values<Format>; };
  switch (dtype) {
    case DType::F16:
      return expand_floats<F16Elements>;
    case DType::BF16:
      return expand_floats<BF16Elements>;
    case DType::Q8_0:
      return either(quant::Q8_0{});
    case DType::Q5_1:
      return either(quant::Q5_1{});
    case DType::Q5_0:
      return either(quant::Q5_0{});
    case DType::Q4_1:
      return either(quant::Q4_1{});
    case DType::Q4_0:
      return either(quant::Q4_0{});
    default:
      return nullptr;
  }
}

}  // namespace temper::cpu::TEMPER_ISA
