#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace temper {

// A constant, row-major tensor in host memory: most often a view of a mapped file.
struct HostTensor {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  std::span<const std::byte> bytes;   // May be aligned to no more than one byte.
  std::shared_ptr<const void> owner;  // Keeps `bytes` alive.
  // Tells the system that a part of `bytes` has been copied and need not stay resident. It stays readable.
  std::function<void(std::span<const std::byte>)> release_pages = [](std::span<const std::byte>) {};

  int64_t row_bytes() const { return size_bytes(dtype, shape.columns()); }
  const std::byte* row(int64_t index) const { return bytes.data() + index * row_bytes(); }
};

// Back ends key their packed copies on the pointer, so a weight is made once and shared.
using Weight = std::shared_ptr<const HostTensor>;

// A weight that owns its bytes.
Weight make_weight(std::string name, DType dtype, const Shape& shape, std::vector<std::byte> bytes);
Weight make_weight(std::string name, const Shape& shape, std::span<const float> values);

}  // namespace temper
