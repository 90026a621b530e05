#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/reference_memory.h"
#include "tuner/random.h"
#include "tuner/rounding.h"
#include "tuner/stock.h"

namespace temper {

// How far each element of an output may lie from the reference, whose operands and results are given. Infinity marks
// an element that is unspecified.
using Tolerance = std::function<std::vector<double>(const ReferenceMemory&, const Rounding&)>;

// A few operators with their data and what is expected of them, tied to no device.
class Workload {
 public:
  enum class Role { Constant, Input, Cache, Scratch, Output };

  struct Tensor {
    Role role;
    Value value;
    Weight weight;         // Of a constant.
    Pattern contents;      // Of an input.
    bool stocked = false;  // The weight is the stock's to lend, or `contents` is one of its patterns.
    Tolerance tolerance;   // Of an output. Without one it must equal the reference.
  };

  // `part` must have the same bits as `whole` has from `first_element` on.
  struct Twin {
    Value whole;
    int64_t first_element;
    Value part;
  };

  static constexpr int64_t kGuardBytes = 256;  // Follow each output of a checked workload.

  // With a stock the workload is for timing: its bulk data is borrowed, and a cache counts as filled.
  Workload(RowKind row_kind, uint64_t seed, Stock* stock = nullptr)
      : row_kind_(row_kind), random_(seed), stock_(stock) {}

  RowKind row_kind() const { return row_kind_; }
  bool is_timed() const { return stock_ != nullptr; }
  // Whether a case should also compute some rows alone, to compare their bits.
  bool wants_twins() const { return !is_timed() && row_kind_ == RowKind::Decode; }
  Random& random() { return random_; }

  Value constant(std::span<const float> values);
  Value random_weight(DType dtype, const Shape& shape);  // Keeps the scale of what it multiplies.
  Value input(DType dtype, const Shape& shape, std::span<const float> values);
  Value random_input(DType dtype, const Shape& shape, float deviation = 1);
  Value copy_of_row(const Value& input, int64_t row);
  Value cache(DType dtype, const Shape& shape);
  Value output(DType dtype, const Shape& shape);

  // I32 [count], or [count, fields] for structs of 32-bit fields.
  template <class T>
  Value records(const std::vector<T>& items) {
    constexpr int64_t kFields = sizeof(T) / 4;
    return raw_input(DType::I32, kFields == 1 ? Shape{std::ssize(items)} : Shape{std::ssize(items), kFields},
                     std::as_bytes(std::span(items)));
  }

  // Appends an operator, as Plan::add does.
  template <class T>
  Value add(T op) {
    if (!op.out) op.out = declare({.role = Role::Scratch}, op.out_dtype(), op.out_shape());
    steps_.emplace_back([op](Plan& plan) { plan.add(op); });
    last_op_.emplace(op, row_kind_);
    return op.out;
  }

  // Appends an operator whose result is an output.
  template <class T>
  Value add_checked(T& op) {
    op.out = output(op.out_dtype(), op.out_shape());
    return add(op);
  }

  void allow(const Value& output, Tolerance tolerance) { tensors_.at(output.tensor).tolerance = std::move(tolerance); }
  void expect_twin(const Twin& twin) { twins_.push_back(twin); }

  std::span<const Tensor> tensors() const { return tensors_; }
  std::span<const Twin> twins() const { return twins_; }
  const Op& last_op() const { return *last_op_; }

  // Allocates and uploads. The values above are valid in the plan.
  Plan plan_on(Backend& backend) const;

 private:
  Value raw_input(DType dtype, const Shape& shape, std::span<const std::byte> bytes);
  Value declare(Tensor tensor, DType dtype, const Shape& shape);
  Placement place(const Tensor& tensor, Backend& backend) const;

  RowKind row_kind_;
  Random random_;
  Stock* stock_;
  std::vector<Tensor> tensors_;
  std::vector<std::function<void(Plan&)>> steps_;
  std::optional<Op> last_op_;
  std::vector<Twin> twins_;
};

}  // namespace temper
