#include "ops/value.h"

#include <algorithm>

#include "core/error.h"

namespace temper {

Value Value::reshaped(const Shape& new_shape) const {
  if (!contiguous() || new_shape.elements() != shape.elements()) {
    fail("reshape: cannot view {} as {}", shape.str(), new_shape.str());
  }
  return {.tensor = tensor, .dtype = dtype, .shape = new_shape, .offset = offset, .row_stride = new_shape.columns()};
}

Value Value::slice_columns(int64_t first, int64_t count) const {
  TEMPER_ASSERT(!is_quantized(dtype) && first >= 0 && count > 0 && first + count <= columns());
  return {
      .tensor = tensor, .dtype = dtype, .shape = {rows(), count}, .offset = offset + first, .row_stride = row_stride};
}

Expect::Expect(std::string_view op, std::string_view operand, const Value& value)
    : op_(op), operand_(operand), value_(value) {
  require(static_cast<bool>(value), "{}: {} is missing", op, operand);
}

const Expect& Expect::dtype(std::initializer_list<DType> accepted) const {
  if (std::ranges::find(accepted, value_.dtype) != accepted.end()) return *this;
  std::string names;
  for (const DType type : accepted) names += fmt::format("{}{}", names.empty() ? "" : ", ", name_of(type));
  fail("{}: {} has type {}; it accepts {}", op_, operand_, name_of(value_.dtype), names);
}

const Expect& Expect::rank(int accepted) const {
  if (value_.shape.rank() == accepted) return *this;
  fail("{}: {} has shape {}; it must have {} axes", op_, operand_, value_.shape.str(), accepted);
}

const Expect& Expect::shape(const Shape& accepted) const {
  if (value_.shape == accepted) return *this;
  fail("{}: {} has shape {}; it must be {}", op_, operand_, value_.shape.str(), accepted.str());
}

const Expect& Expect::contiguous() const {
  require(value_.contiguous(), "{}: {} must be contiguous", op_, operand_);
  return *this;
}

}  // namespace temper
