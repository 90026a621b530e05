#include "core/error.h"
#include "quant/codec.h"
#include "quant/encoder/pack.h"
#include "quant/encoder/search.h"

namespace temper {
namespace quant {
namespace {

float as_stored(float value) { return to_half(value).value(); }

template <class Format>
Choice<Format> choose_flat(const float* weights) {
  const Run<Format> run(weights);
  const Line line = run.fit(std::numeric_limits<float>::max());
  Choice<Format> choice{.scale = as_stored(line.scale), .offset = as_stored(line.offset)};
  run.write_codes(choice.scale, choice.offset, choice.codes.data());
  return choice;
}

// The f16 unit of which the sub-blocks' values are whole multiples: the greatest takes the outermost level. It rounds
// away from zero, or an f16 too small to be precise would leave that value out of reach.
template <class Levels, size_t kCount>
float unit_for(const std::array<float, kCount>& values) {
  const float unit = peak_of(values.data(), kCount) / (Levels::kLow < 0 ? Levels::kLow : Levels::kHigh);
  const uint16_t bits = float_to_f16(unit);
  return f16_to_float(std::abs(f16_to_float(bits)) < 0.995F * std::abs(unit) ? bits + 1 : bits);
}

// Each sub-block gets its own best line, and then the best of the storable lines around that one.
template <class Format>
Choice<Format> choose_nested(const float* weights) {
  using Levels = typename RangesOf<Format>::SubScaleLevels;
  constexpr int kSubBlocks = Choice<Format>::kSubBlocks;
  std::array<Run<Format>, kSubBlocks> runs;
  std::array<float, kSubBlocks> scales;
  std::array<float, kSubBlocks> offsets;
  for (int i = 0; i < kSubBlocks; ++i) {
    runs[i] = Run<Format>(weights + i * Format::kScaleSpan);
    const Line line = runs[i].fit(0);
    scales[i] = line.scale;
    offsets[i] = line.offset;
  }

  Choice<Format> choice{.scale = unit_for<Levels>(scales), .offset = unit_for<Levels>(offsets)};
  const auto around = [](float value, float unit) {
    return Levels::nearest((unit != 0 ? value / unit : 0) + Lanes{-0.5F, 0.5F, -1.5F, 1.5F});
  };
  for (int i = 0; i < kSubBlocks; ++i) {
    const Lanes sub_scales = around(scales[i], choice.scale);
    const Lanes sub_mins = around(offsets[i], choice.offset);
    float least = std::numeric_limits<float>::infinity();
    for (int trial = 0; trial < (Format::kHasOffset ? kLanes : 1); ++trial) {
      const float sub_min = Format::kHasOffset ? sub_mins[trial] : 0;
      const Lanes errors = runs[i].errors(choice.scale * sub_scales, splat(choice.offset * sub_min));
      for (int lane = 0; lane < kLanes; ++lane) {
        if (!(errors[lane] < least)) continue;
        least = errors[lane];
        choice.sub_scales[i] = static_cast<int>(sub_scales[lane]);
        choice.sub_mins[i] = static_cast<int>(sub_min);
      }
    }
    runs[i].write_codes(choice.scale * static_cast<float>(choice.sub_scales[i]),
                        choice.offset * static_cast<float>(choice.sub_mins[i]), &choice.codes[i * Format::kScaleSpan]);
  }
  return choice;
}

template <class Format>
void encode_blocks(std::span<const float> values, std::byte* bytes) {
  TEMPER_ASSERT(values.size() % Format::kWeights == 0);
  auto* block = reinterpret_cast<typename Format::Block*>(bytes);
  for (size_t first = 0; first < values.size(); first += Format::kWeights) {
    if constexpr (Choice<Format>::kSubBlocks == 1) {
      *block++ = pack(choose_flat<Format>(&values[first]));
    } else {
      *block++ = pack(choose_nested<Format>(&values[first]));
    }
  }
}

}  // namespace
}  // namespace quant

void encode_closest(DType dtype, std::span<const float> values, std::byte* bytes) {
  require(can_encode(dtype), "there is no encoder for {}", name_of(dtype));
  if (is_float(dtype)) return encode(dtype, values, bytes);
  quant::visit_format(dtype, [&]<class Format>(Format) {
    if constexpr (quant::Encodable<Format>) quant::encode_blocks<Format>(values, bytes);
  });
}

}  // namespace temper
