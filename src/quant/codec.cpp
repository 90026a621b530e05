#include "quant/codec.h"

#include <cstring>

#include "core/error.h"
#include "core/half.h"
#include "quant/formats.h"

namespace temper {
namespace {

template <float (*kConvert)(uint16_t)>
void decode_halves(const std::byte* bytes, std::span<float> values) {
  for (float& value : values) {
    uint16_t bits = 0;
    std::memcpy(&bits, bytes, sizeof bits);
    value = kConvert(bits);
    bytes += sizeof bits;
  }
}

template <class Format>
void decode_blocks(const std::byte* bytes, std::span<float> values) {
  TEMPER_ASSERT(values.size() % Format::kWeights == 0);
  const auto* block = reinterpret_cast<const typename Format::Block*>(bytes);
  for (float* out = values.data(); out != values.data() + values.size(); ++block) {
    for (int index = 0; index < Format::kWeights / quant::kGroupWeights; ++index, out += quant::kGroupWeights) {
      const quant::Group group = Format::unpack(*block, index);
      for (int i = 0; i < quant::kGroupWeights; ++i) out[i] = quant::weight<Format>(group, i);
    }
  }
}

}  // namespace

void quant::throw_not_a_block_format(DType dtype) { fail("{} is not a block format", name_of(dtype)); }

void decode(DType dtype, const std::byte* bytes, std::span<float> values) {
  if (values.empty()) return;
  if (dtype == DType::F32) {
    std::memcpy(values.data(), bytes, values.size_bytes());
  } else if (dtype == DType::F16) {
    decode_halves<f16_to_float>(bytes, values);
  } else if (dtype == DType::BF16) {
    decode_halves<bf16_to_float>(bytes, values);
  } else {
    quant::visit_format(dtype, [&]<class Format>(Format) { decode_blocks<Format>(bytes, values); });
  }
}

}  // namespace temper
