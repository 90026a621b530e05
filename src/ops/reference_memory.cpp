#include "ops/reference_memory.h"

#include <algorithm>
#include <array>

#include "quant/codec.h"

namespace temper {
namespace {

int64_t row_offset_bytes(const Value& value, int64_t index) {
  TEMPER_ASSERT(index >= 0 && index < value.rows());
  return size_bytes(value.dtype, value.offset + index * value.row_stride);
}

}  // namespace

const std::byte* ReferenceMemory::row_address(const Value& value, int64_t index) const {
  const Weight& weight = plan_.tensor(value).weight;
  return (weight ? weight->bytes.data() : storage_[value.tensor]) + row_offset_bytes(value, index);
}

std::vector<double> ReferenceMemory::row(const Value& value, int64_t index) const {
  if (value.dtype == DType::I32) {
    const auto* integers = reinterpret_cast<const int32_t*>(row_address(value, index));
    return {integers, integers + value.columns()};
  }
  std::vector<float> floats(value.columns());
  decode(value.dtype, row_address(value, index), floats);
  return {floats.begin(), floats.end()};
}

std::vector<double> ReferenceMemory::all(const Value& value) const {
  if (!value) return {};
  std::vector<double> elements;
  elements.reserve(value.shape.elements());
  for (int64_t index = 0; index < value.rows(); ++index) {
    const std::vector<double> next = row(value, index);
    elements.insert(elements.end(), next.begin(), next.end());
  }
  return elements;
}

void ReferenceMemory::set_row(const Value& value, int64_t index, std::span<const double> elements) {
  TEMPER_ASSERT(plan_.tensor(value).storage != Storage::Constant && std::ssize(elements) == value.columns());
  std::byte* target = storage_[value.tensor] + row_offset_bytes(value, index);
  if (value.dtype == DType::I32) {
    std::ranges::copy(elements, reinterpret_cast<int32_t*>(target));
  } else {
    encode(value.dtype, std::vector<float>(elements.begin(), elements.end()), target);
  }
}

double dot(std::span<const double> left, std::span<const double> right) {
  std::array<double, 4> sums{};  // Independent chains: the checker spends most of its time here.
  size_t i = 0;
  for (; i + 4 <= left.size(); i += 4) {
    for (size_t lane = 0; lane < 4; ++lane) sums[lane] += left[i + lane] * right[i + lane];
  }
  for (; i < left.size(); ++i) sums[0] += left[i] * right[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace temper
