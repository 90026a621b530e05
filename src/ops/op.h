#pragma once

// An operator is a plain struct of operands and options (ops/norm.h is a short one). Op holds any of them.

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "ops/value.h"

namespace temper {

class ReferenceMemory;

// A decode row's results depend only on its own inputs and the back end: not on the other rows, their number, or
// the configuration chosen. A prompt row may take any kernel, and so may an operator that is called directly.
enum class RowKind { Decode, Prompt };

// Absent optional operands may be listed.
struct Operands {
  std::vector<Value> reads;
  std::vector<Value> writes;
};

// The least work that the operator must do.
struct Cost {
  double bytes = 0;
  double flops = 0;
};

// What kernels are tuned by: traits must match exactly ("Q4_K gated"), and sizes are axes along which speed varies.
struct Problem {
  std::string traits;
  std::vector<std::pair<std::string_view, int64_t>> sizes;
};

class Op {
 public:
  template <class T>
  Op(T op, RowKind row_kind)
      : self_(std::make_shared<const Holder<T>>(std::move(op))), name_(T::kName), row_kind_(row_kind) {}

  std::string_view name() const { return name_; }
  RowKind row_kind() const { return row_kind_; }
  bool is_decode() const { return row_kind_ == RowKind::Decode; }

  template <class T>
  bool is() const {
    return name_ == T::kName;
  }

  template <class T>
  const T& as() const {
    TEMPER_ASSERT(is<T>());
    return static_cast<const Holder<T>&>(*self_).op;
  }

  Operands operands() const { return self_->operands(); }
  Cost cost() const { return self_->cost(); }
  Problem problem() const { return self_->problem(); }
  // Computes the result plainly, in double precision.
  void reference(ReferenceMemory& memory) const { self_->reference(memory); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual Operands operands() const = 0;
    virtual Cost cost() const = 0;
    virtual Problem problem() const = 0;
    virtual void reference(ReferenceMemory& memory) const = 0;
  };

  template <class T>
  struct Holder final : Interface {
    explicit Holder(T held) : op(std::move(held)) {}
    Operands operands() const override { return op.operands(); }
    Cost cost() const override { return op.cost(); }
    Problem problem() const override { return op.problem(); }
    void reference(ReferenceMemory& memory) const override { op.reference(memory); }
    T op;
  };

  std::shared_ptr<const Interface> self_;
  std::string_view name_;
  RowKind row_kind_;
};

// What every operator struct declares, beside its operands. validate() throws an Error that names the operand.
#define TEMPER_OPERATOR(name)                     \
  static constexpr std::string_view kName = name; \
  void validate() const;                          \
  Operands operands() const;                      \
  Cost cost() const;                              \
  Problem problem() const;                        \
  void reference(ReferenceMemory& memory) const

}  // namespace temper
