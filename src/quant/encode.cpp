#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "quant/codec.h"
#include "quant/fields.h"
#include "quant/formats.h"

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

}  // namespace

bool can_encode(DType dtype) { return is_float(dtype); }

void encode(DType dtype, std::span<const float> values, std::byte* bytes) {
  require(can_encode(dtype), "there is no encoder for {}", name_of(dtype));
  if (values.empty()) return;
  if (dtype == DType::F32) std::memcpy(bytes, values.data(), values.size_bytes());
  if (dtype == DType::F16) encode_halves<float_to_f16>(values, bytes);
  if (dtype == DType::BF16) encode_halves<float_to_bf16>(values, bytes);
}

}  // namespace temper
