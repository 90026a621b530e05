#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#include "core/error.h"
#include "core/split_mix.h"
#include "quant/codec.h"
#include "quant/fields.h"
#include "quant/formats.h"

namespace temper {
namespace {

using quant::to_half;

// SplitMix64.
class RandomBits {
 public:
  explicit RandomBits(uint64_t seed) : state_(seed) { state_ = next(); }

  uint64_t next() { return split_mix(state_); }

  // Uniform in [-1, 1).
  float centred() { return static_cast<float>(static_cast<int32_t>(next())) * 0x1p-31F; }
  // Uniform in [0.5, 1.5).
  float near_one() { return 1.0F + 0.5F * centred(); }

  template <class T>
  void fill(T& object) {
    std::array<uint64_t, (sizeof(T) + 7) / 8> words;
    for (uint64_t& word : words) word = next();
    std::memcpy(&object, words.data(), sizeof(T));
  }

 private:
  uint64_t state_;
};

// The mean of a format's unsigned codes: an offset of this many steps centres its weights.
template <class Format>
float middle_code() {
  typename Format::Block block;
  std::memset(&block, 0xFF, sizeof block);
  return 0.5F * Format::unpack(block, 0).codes[0];
}

// Any bits are valid codes and sub-block scales; only the floats need care. Sets those to near `scale`.
template <class Format>
void set_scales(typename Format::Block& block, float scale, RandomBits& random) {
  if constexpr (Format::kHasOffset) {
    static const float kMiddle = middle_code<Format>();
    block.scale = to_half(scale * random.near_one());
    const float depth = block.scale.value() * kMiddle * (1.0F + 0.125F * random.centred());
    if constexpr (requires { block.minimum; }) {
      block.minimum = to_half(-depth);
    } else {
      block.min_scale = to_half(depth);
    }
  } else if constexpr (std::is_same_v<Format, quant::MXFP4>) {
    block.exponent = std::bit_cast<uint32_t>(scale * random.near_one()) >> 23;
  } else if constexpr (std::is_same_v<Format, quant::NVFP4>) {
    for (uint8_t& e4m3 : block.scales) {
      e4m3 = std::clamp((float_to_f16(scale * random.near_one() / 128) + 64) >> 7, 1, 0x7E);
    }
  } else {
    // Scales of both signs keep the mean at zero where the codes are lopsided.
    const float value = std::copysign(scale * random.near_one(), random.centred());
    if constexpr (std::is_same_v<Format, quant::IQ1_M>) {
      const uint16_t bits = float_to_f16(value);
      for (int i = 0; i < 4; ++i) {
        block.scales[i] = quant::to_word16((block.scales[i].bits() & 0xFFF) | (quant::field<4>(bits, i) << 12));
      }
    } else {
      block.scale = to_half(value);
    }
  }
}

void fill_blocks(DType dtype, std::span<std::byte> bytes, float scale, RandomBits random) {
  quant::visit_format(dtype, [&]<class Format>(Format) {
    using Block = typename Format::Block;
    TEMPER_ASSERT(bytes.size() % sizeof(Block) == 0);
    for (Block& block : std::span(reinterpret_cast<Block*>(bytes.data()), bytes.size() / sizeof(Block))) {
      random.fill(block);
      set_scales<Format>(block, scale, random);
    }
  });
}

// Measured on a sample, so that a new format needs no constant here.
float deviation_at_unit_scale(DType dtype) {
  std::vector<float> values(4096);
  std::vector<std::byte> bytes(size_bytes(dtype, std::ssize(values)));
  fill_blocks(dtype, bytes, 1.0F, RandomBits(0));
  decode(dtype, bytes.data(), values);
  float squares = 0;
  for (const float value : values) squares += value * value;
  return std::sqrt(squares / static_cast<float>(values.size()));
}

void fill_floats(DType dtype, std::span<std::byte> bytes, float deviation, RandomBits random) {
  const size_t element_bytes = info(dtype).block_bytes;
  TEMPER_ASSERT(bytes.size() % element_bytes == 0);
  const float limit = deviation * std::sqrt(3.0F);
  std::array<float, 1024> buffer;
  while (!bytes.empty()) {
    const auto values = std::span(buffer).first(std::min(buffer.size(), bytes.size() / element_bytes));
    for (float& value : values) value = limit * random.centred();
    encode(dtype, values, bytes.data());
    bytes = bytes.subspan(values.size() * element_bytes);
  }
}

}  // namespace

void fill_random_weights(DType dtype, std::span<std::byte> bytes, float deviation, uint64_t seed) {
  if (is_float(dtype)) {
    fill_floats(dtype, bytes, deviation, RandomBits(seed));
  } else {
    fill_blocks(dtype, bytes, deviation / deviation_at_unit_scale(dtype), RandomBits(seed));
  }
}

}  // namespace temper
