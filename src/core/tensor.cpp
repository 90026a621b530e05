#include "core/tensor.h"

#include "core/error.h"

namespace temper {

Weight make_weight(std::string name, DType dtype, const Shape& shape, std::vector<std::byte> bytes) {
  TEMPER_ASSERT(std::ssize(bytes) == size_bytes(dtype, shape.elements()));
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return std::make_shared<const HostTensor>(
      HostTensor{.name = std::move(name), .dtype = dtype, .shape = shape, .bytes = *owner, .owner = owner});
}

Weight make_weight(std::string name, const Shape& shape, std::span<const float> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  return make_weight(std::move(name), DType::F32, shape, {bytes.begin(), bytes.end()});
}

}  // namespace temper
