#include <algorithm>
#include <cmath>
#include <random>

#include "files/gguf.h"
#include "files/gguf_writer.h"
#include "properties/draw.h"
#include "quant/codec.h"
#include "support/temp_folder.h"

namespace temper {
namespace {

using Bytes = std::vector<std::byte>;
using Floats = std::vector<float>;

void fill(std::string& text) {
  for (int64_t left = draw(0, 9); left > 0; --left) text += static_cast<char>(draw(0, 255));
}

template <class Number>
void fill(Number& number) {
  number = static_cast<Number>(draw(0, 3) == 0 ? 0 : draw(INT64_MIN / 2, INT64_MAX / 2));
}

template <class Item>
void fill(std::vector<Item>& items) {
  for (int64_t left = draw(0, 5); left > 0; --left) {
    Item item{};
    fill(item);
    items.push_back(item);
  }
}

template <size_t... kIndex>
MetadataValue any_value(std::index_sequence<kIndex...> /*types*/) {
  MetadataValue value = draw_from(std::array{MetadataValue(std::in_place_index<kIndex>)...});
  std::visit([](auto& held) { fill(held); }, value);
  return value;
}

GgufTensorInfo any_tensor(int64_t number) {
  const DTypeInfo type = draw_from(all_dtypes());
  std::vector<int64_t> extents(draw(1, 4));
  for (int64_t& extent : extents) extent = draw(0, 3);
  extents.back() *= type.block_elements;
  return {"tensor " + std::to_string(number), type.dtype, Shape(extents)};
}

RC_GTEST_PROP(Gguf, ReadsBackWhatItWrites, ()) {
  Metadata metadata;
  for (int64_t left = draw(0, 8); left > 0; --left) {
    std::string key;
    fill(key);
    metadata.set(key, any_value(std::make_index_sequence<std::variant_size_v<MetadataValue>>()));
  }
  if (draw(0, 1) == 1) metadata.set("general.alignment", static_cast<uint32_t>(draw(1, 100)));
  std::vector<GgufTensorInfo> tensors;
  Bytes contents;
  std::mt19937 random(draw(0, 999));
  for (int64_t left = draw(0, 5); left > 0; --left) {
    const int64_t bytes = tensors.emplace_back(any_tensor(left)).bytes();
    std::generate_n(std::back_inserter(contents), bytes, [&] { return static_cast<std::byte>(random()); });
  }

  const TempFolder folder;
  const std::string path = folder.path() + "/model.gguf";
  GgufWriter writer(path, metadata, tensors);
  const int64_t cut = draw(0, std::ssize(contents));
  writer.write(std::span(contents).first(cut));
  writer.write(std::span(contents).subspan(cut));
  writer.commit();

  const GgufFile file = read_gguf(path);
  const auto same_entry = [](const Metadata::Entry& a, const Metadata::Entry& b) {
    return a.key == b.key && a.value == b.value;
  };
  const auto same_tensor = [](const Weight& read, const GgufTensorInfo& written) {
    return read->name == written.name && read->dtype == written.dtype && read->shape == written.shape;
  };
  Bytes read;
  for (const Weight& tensor : file.tensors) read.insert(read.end(), tensor->bytes.begin(), tensor->bytes.end());
  RC_ASSERT(std::ranges::equal(file.metadata.entries(), metadata.entries(), same_entry));
  RC_ASSERT(std::ranges::equal(file.tensors, tensors, same_tensor));
  RC_ASSERT(std::ranges::equal(read, contents));
}

DTypeInfo any_format(bool (*wanted)(DType)) {
  std::vector<DTypeInfo> types;
  std::ranges::copy_if(all_dtypes(), std::back_inserter(types), wanted, &DTypeInfo::dtype);
  const DTypeInfo type = draw_from(types);
  RC_LOG() << type.name;
  return type;
}

// Bell-shaped, off centre or not, with zeros and spikes among them.
Floats any_weights(int64_t count) {
  std::mt19937 random(draw(0, 9999));
  const float deviation = std::ldexp(1.0F, static_cast<int>(draw(-7, 6)));
  std::normal_distribution<float> bell(static_cast<float>(draw(-3, 3)) * deviation, deviation);
  Floats values(count);
  for (float& value : values) value = bell(random);
  for (int64_t left = draw(0, 4); left > 0; --left) values[draw(0, count - 1)] *= static_cast<float>(draw(-8, 8));
  if (draw(0, 3) == 0) std::fill_n(values.begin(), draw(0, count), 0.0F);
  return values;
}

Floats round_trip(DType dtype, std::span<const float> values, decltype(&encode) encoder) {
  Bytes bytes(1 + size_bytes(dtype, std::ssize(values)));
  Floats decoded(values.size());
  encoder(dtype, values, bytes.data() + 1);
  decode(dtype, bytes.data() + 1, decoded);
  return decoded;
}

RC_GTEST_PROP(Blocks, AreCodedWithoutRegardToTheirNeighbours, ()) {
  const DTypeInfo type = any_format(can_encode);
  const auto encoder = draw(0, 1) == 0 ? encode : encode_closest;
  const Floats values = any_weights(3 * type.block_elements);
  const int64_t first = draw(0, 2) * type.block_elements;
  const Floats alone = round_trip(type.dtype, std::span(values).subspan(first, type.block_elements), encoder);
  RC_ASSERT(std::equal(alone.begin(), alone.end(), round_trip(type.dtype, values, encoder).begin() + first));
}

// Levels of B bits that reach from -peak to peak lie 2 peak / 2^B apart, and rounding errs by at most half of that.
RC_GTEST_PROP(Blocks, ErrNoMoreThanEvenLevelsUpToTheirPeak, ()) {
  const DTypeInfo type = any_format([](DType dtype) { return is_quantized(dtype) && can_encode(dtype); });
  const bool one_bit_is_scales = type.dtype == DType::Q4_1 || type.dtype == DType::Q5_1;
  const int bits = 8 * type.block_bytes / type.block_elements - one_bit_is_scales;
  const Floats values = any_weights(type.block_elements);
  const Floats decoded = round_trip(type.dtype, values, encode_closest);
  double peak = 0;
  double squares = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    peak = std::max<double>(peak, std::abs(values[i]));
    squares += std::pow(decoded[i] - values[i], 2);
  }
  RC_ASSERT(std::sqrt(squares / type.block_elements) <= std::ldexp(peak, -bits));
}

RC_GTEST_PROP(Blocks, DecodeAlikeAtAnyAddress, ()) {
  const DTypeInfo type = any_format([](DType dtype) { return dtype != DType::I32; });
  Bytes bytes(size_bytes(type.dtype, 512));
  fill_random_weights(type.dtype, bytes, 0.02F, draw(0, 9999));
  Floats aligned(512);
  decode(type.dtype, bytes.data(), aligned);
  const int64_t shift = draw(1, 15);
  bytes.insert(bytes.begin(), shift, std::byte{0xFF});
  Floats shifted(512);
  decode(type.dtype, bytes.data() + shift, shifted);
  RC_ASSERT(std::ranges::equal(shifted, aligned));
}

}  // namespace
}  // namespace temper
