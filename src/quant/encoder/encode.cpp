#include <cmath>
#include <cstring>

#include "core/error.h"
#include "quant/codec.h"
#include "quant/encoder/pack.h"
#include "quant/encoder/search.h"

namespace temper {
namespace {

template <uint16_t (*kConvert)(float)>
void encode_halves(std::span<const float> values, std::byte* bytes) {
  for (const float value : values) {
    const uint16_t bits = kConvert(value);
    std::memcpy(bytes, &bits, sizeof bits);
    bytes += sizeof bits;
  }
}

// The extreme values take the outermost levels. The order of the arithmetic decides ties, and is the conventional one.
template <class Format>
quant::Choice<Format> round_block(const float* values) {
  using Levels = typename quant::RangesOf<Format>::CodeLevels;
  constexpr bool kSymmetric = Levels::kLow == -Levels::kHigh;
  quant::Choice<Format> choice;
  if constexpr (Format::kHasOffset) {
    const auto [low, high] = std::minmax_element(values, values + Format::kWeights);
    choice.scale = (*high - *low) / Levels::kHigh;
    choice.offset = *low;
  } else {
    const float peak = quant::peak_of(values, Format::kWeights);
    choice.scale = kSymmetric ? std::abs(peak) / Levels::kHigh : peak / Levels::kLow;
  }
  const float inverse = choice.scale != 0 ? 1 / choice.scale : 0;
  for (int i = 0; i < Format::kWeights; ++i) {
    const float level = (values[i] - choice.offset) * inverse;
    const float code = kSymmetric ? std::round(level) - Levels::kLow : level + (0.5F - Levels::kLow);
    choice.codes[i] = code > 0 ? static_cast<uint8_t>(std::min(code, Levels::kHigh - Levels::kLow)) : 0;
  }
  return choice;
}

template <class Format>
void round_blocks(std::span<const float> values, std::byte* bytes) {
  TEMPER_ASSERT(values.size() % Format::kWeights == 0);
  auto* block = reinterpret_cast<typename Format::Block*>(bytes);
  for (size_t first = 0; first < values.size(); first += Format::kWeights) {
    *block++ = quant::pack(round_block<Format>(&values[first]));
  }
}

}  // namespace

bool can_encode(DType dtype) {
  if (!is_quantized(dtype)) return is_float(dtype);
  return quant::visit_format(dtype, []<class Format>(Format) { return quant::Encodable<Format>; });
}

void encode(DType dtype, std::span<const float> values, std::byte* bytes) {
  switch (dtype) {
    case DType::F32:
      std::ranges::copy(std::as_bytes(values), bytes);
      return;
    case DType::F16:
      return encode_halves<float_to_f16>(values, bytes);
    case DType::BF16:
      return encode_halves<float_to_bf16>(values, bytes);
    case DType::Q4_0:
      return round_blocks<quant::Q4_0>(values, bytes);
    case DType::Q4_1:
      return round_blocks<quant::Q4_1>(values, bytes);
    case DType::Q5_0:
      return round_blocks<quant::Q5_0>(values, bytes);
    case DType::Q5_1:
      return round_blocks<quant::Q5_1>(values, bytes);
    case DType::Q8_0:
      return round_blocks<quant::Q8_0>(values, bytes);
    default:
      return encode_closest(dtype, values, bytes);
  }
}

}  // namespace temper
