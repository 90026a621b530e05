#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/tensor.h"
#include "ops/buffer.h"
#include "ops/op.h"

namespace temper {

enum class Storage {
  Constant,  // A weight. The back end keeps a copy in whatever order its kernels read.
  Bound,     // The caller's memory on the device: a step's inputs and outputs, and the KV cache.
  Scratch,   // Passed from one operator to others. A back end may hold it in a narrower type.
};

struct PlanTensor {
  Storage storage = Storage::Scratch;
  DType dtype = DType::F32;
  Shape shape;
  Weight weight;                   // For Storage::Constant.
  std::shared_ptr<Buffer> buffer;  // For Storage::Bound.
  int64_t offset_bytes = 0;        // Into `buffer`; a multiple of 16.
};

// Operators in the order they take effect, with fixed shapes. What varies from one step to the next is data in bound
// tensors, so a compiled plan is replayed unchanged. Each scratch tensor is written by exactly one operator.
class Plan {
 public:
  explicit Plan(RowKind row_kind = RowKind::Prompt) : row_kind_(row_kind) {}

  Value weight(const Weight& weight);  // Absent for a null pointer.
  Value bind(std::shared_ptr<Buffer> buffer, int64_t offset_bytes, DType dtype, const Shape& shape);
  Value scratch(DType dtype, const Shape& shape);

  // Validates the operator and appends it. An absent `out` becomes new scratch. Returns `out`.
  template <class T>
  Value add(T op) {
    if (!op.out) op.out = scratch(op.out_dtype(), op.out_shape());
    op.validate();
    const Value out = op.out;
    ops_.emplace_back(std::move(op), row_kind_);
    return out;
  }

  // Appends an operator of another plan, whose tensors have the same indices.
  void append(Op op) { ops_.push_back(std::move(op)); }

  RowKind row_kind() const { return row_kind_; }
  std::span<const Op> ops() const { return ops_; }
  std::span<const PlanTensor> tensors() const { return tensors_; }
  const PlanTensor& tensor(const Value& value) const { return tensors_.at(value.tensor); }

 private:
  Value declare(PlanTensor tensor);

  RowKind row_kind_;
  std::vector<PlanTensor> tensors_;
  std::vector<Op> ops_;
};

}  // namespace temper
