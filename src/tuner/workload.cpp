#include "tuner/workload.h"

#include <cmath>

namespace temper {

Value Workload::constant(std::span<const float> values) {
  const Shape shape{std::ssize(values)};
  return declare({.role = Role::Constant, .weight = make_weight("constant", shape, values)}, DType::F32, shape);
}

Value Workload::random_weight(DType dtype, const Shape& shape) {
  if (stock_) return declare({.role = Role::Constant, .stocked = true}, dtype, shape);
  const float deviation = 1 / std::sqrt(static_cast<float>(shape.columns()));
  const Weight weight =
      make_weight("weight", dtype, shape, random_weight_bytes(dtype, shape.elements(), deviation, random_.bits()));
  return declare({.role = Role::Constant, .weight = weight}, dtype, shape);
}

Value Workload::input(DType dtype, const Shape& shape, std::span<const float> values) {
  TEMPER_ASSERT(std::ssize(values) == shape.elements());
  return declare({.role = Role::Input, .contents = float_pattern(dtype, values)}, dtype, shape);
}

Value Workload::random_input(DType dtype, const Shape& shape, float deviation) {
  if (!stock_) return input(dtype, shape, random_.bell(shape.elements(), deviation));
  return declare({.role = Role::Input, .contents = stock_->pattern(dtype, deviation), .stocked = true}, dtype, shape);
}

Value Workload::copy_of_row(const Value& input, int64_t row) {
  const int64_t row_bytes = size_bytes(input.dtype, input.columns());
  const std::span<const std::byte> contents = *tensors_.at(input.tensor).contents;
  return raw_input(input.dtype, {1, input.columns()}, contents.subspan(row * row_bytes, row_bytes));
}

Value Workload::cache(DType dtype, const Shape& shape) {
  return stock_ ? random_input(dtype, shape) : declare({.role = Role::Cache}, dtype, shape);
}

Value Workload::output(DType dtype, const Shape& shape) {
  return declare({.role = Role::Output, .stocked = is_timed()}, dtype, shape);
}

Value Workload::raw_input(DType dtype, const Shape& shape, std::span<const std::byte> bytes) {
  const auto contents = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
  return declare({.role = Role::Input, .contents = contents}, dtype, shape);
}

Value Workload::declare(Tensor tensor, DType dtype, const Shape& shape) {
  tensor.value = {
      .tensor = static_cast<int32_t>(tensors_.size()), .dtype = dtype, .shape = shape, .row_stride = shape.columns()};
  return tensors_.emplace_back(std::move(tensor)).value;
}

Placement Workload::place(const Tensor& tensor, Backend& backend) const {
  const int64_t bytes = tensor.value.bytes();
  if (stock_) {
    const Placement lent = stock_->lend(tensor.stocked ? tensor.contents : nullptr, bytes);
    if (!tensor.stocked) lent.buffer->write(lent.offset_bytes, *tensor.contents);
    return lent;
  }
  // A buffer each, and no larger than it must be, so that a sanitizer sees a stray read.
  const std::shared_ptr<Buffer> buffer = backend.allocate(bytes + (tensor.role == Role::Output ? kGuardBytes : 0));
  if (tensor.contents) buffer->write(0, *tensor.contents);
  return {.buffer = buffer};
}

Plan Workload::plan_on(Backend& backend) const {
  Plan plan(row_kind_);
  for (const Tensor& tensor : tensors_) {
    if (tensor.role == Role::Constant) {
      plan.weight(tensor.stocked ? stock_->lend_weight(tensor.value.dtype, tensor.value.shape) : tensor.weight);
    } else if (tensor.role == Role::Scratch) {
      plan.scratch(tensor.value.dtype, tensor.value.shape);
    } else {
      const Placement placement = place(tensor, backend);
      plan.bind(placement.buffer, placement.offset_bytes, tensor.value.dtype, tensor.value.shape);
    }
  }
  for (const auto& step : steps_) step(plan);
  return plan;
}

}  // namespace temper
