#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "core/dtype.h"
#include "core/shape.h"

namespace temper {

// A view of one of a plan's tensors. A default Value stands for an optional operand that is absent.
struct Value {
  int32_t tensor = -1;  // Index into Plan::tensors().
  DType dtype = DType::F32;
  Shape shape;
  int64_t offset = 0;      // Elements from the start of the tensor.
  int64_t row_stride = 0;  // Elements between rows of shape.columns().

  explicit operator bool() const { return tensor >= 0; }
  int64_t rows() const { return shape.rows(); }
  int64_t columns() const { return shape.columns(); }
  int64_t bytes() const { return size_bytes(dtype, shape.elements()); }
  bool contiguous() const { return row_stride == columns(); }

  Value reshaped(const Shape& new_shape) const;  // Of a contiguous value.
  // Some columns of every row. Only operands marked "strided" accept the result.
  Value slice_columns(int64_t first, int64_t count) const;
};

// Validates one operand, with errors such as "linear: x has type I32; it accepts F32".
class Expect {
 public:
  Expect(std::string_view op, std::string_view operand, const Value& value);

  const Expect& dtype(std::initializer_list<DType> accepted) const;
  const Expect& rank(int accepted) const;
  const Expect& shape(const Shape& accepted) const;
  const Expect& contiguous() const;

 private:
  std::string_view op_;
  std::string_view operand_;
  const Value& value_;
};

}  // namespace temper
