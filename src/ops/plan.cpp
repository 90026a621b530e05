#include "ops/plan.h"

namespace temper {

Value Plan::weight(const Weight& weight) {
  if (!weight) return {};
  return declare({.storage = Storage::Constant, .dtype = weight->dtype, .shape = weight->shape, .weight = weight});
}

Value Plan::bind(std::shared_ptr<Buffer> buffer, int64_t offset_bytes, DType dtype, const Shape& shape) {
  TEMPER_ASSERT(offset_bytes >= 0 && offset_bytes % 16 == 0);
  TEMPER_ASSERT(offset_bytes + size_bytes(dtype, shape.elements()) <= buffer->size());
  return declare({.storage = Storage::Bound,
                  .dtype = dtype,
                  .shape = shape,
                  .buffer = std::move(buffer),
                  .offset_bytes = offset_bytes});
}

Value Plan::scratch(DType dtype, const Shape& shape) {
  return declare({.storage = Storage::Scratch, .dtype = dtype, .shape = shape});
}

Value Plan::declare(PlanTensor tensor) {
  const Value value{.tensor = static_cast<int32_t>(tensors_.size()),
                    .dtype = tensor.dtype,
                    .shape = tensor.shape,
                    .row_stride = tensor.shape.columns()};
  tensors_.push_back(std::move(tensor));
  return value;
}

}  // namespace temper
