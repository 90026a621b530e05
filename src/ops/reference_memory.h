#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/plan.h"

namespace temper {

// A plan's tensors in host memory, as the operators' references see them: row-major, a KV page included, and read and
// written as doubles whatever their type.
class ReferenceMemory {
 public:
  // `storage` has an entry for each of the plan's tensors. Constants are read from the plan, and theirs is ignored.
  ReferenceMemory(const Plan& plan, std::vector<std::byte*> storage) : plan_(plan), storage_(std::move(storage)) {}

  std::vector<double> row(const Value& value, int64_t index) const;
  // Every row, one after another. Empty for an absent value.
  std::vector<double> all(const Value& value) const;
  // Rounds through the value's type.
  void set_row(const Value& value, int64_t index, std::span<const double> elements);

  // A contiguous I32 value, as integers or as structs of them.
  template <class T = int32_t>
  std::span<const T> records(const Value& value) const {
    return {reinterpret_cast<const T*>(row_address(value, 0)), value.bytes() / sizeof(T)};
  }

 private:
  const std::byte* row_address(const Value& value, int64_t index) const;

  const Plan& plan_;
  std::vector<std::byte*> storage_;
};

double dot(std::span<const double> left, std::span<const double> right);

}  // namespace temper
