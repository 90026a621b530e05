#pragma once

#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "backends/metal/memory.h"
#include "dispatch/backend.h"
#include "dispatch/scratch.h"

namespace temper::metal {

// Threadgroups along each axis.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

// Scratch memory that one operator passes between its own dispatches.
struct Temporary {
  int block = -1;
};

// Constant tensors, laid end to end.
using Slabs = std::vector<Value>;

// An absent Value or Temporary is bound to memory that the kernel must not touch.
using Operand = std::variant<Value, Temporary, Slabs>;

// Turns a plan into commands. Launchers call dispatch(); the builder places the barriers between operators.
class Builder {
 public:
  Builder(std::shared_ptr<Gpu> gpu, WeightViews& weights, Memory& scratch, const Plan& plan);

  // What follows belongs to the plan's next operator.
  void begin_op();

  // `arguments` is the kernel's buffer 0, and the operands follow. An operator's dispatches may run side by side.
  template <class Arguments>
  void dispatch(const Kernel& kernel, Grid grid, const Arguments& arguments, std::vector<Operand> operands) {
    record(kernel, grid, std::as_bytes(std::span(&arguments, 1)), std::move(operands));
  }
  // The operator's next dispatch waits for its earlier ones.
  void barrier() { barrier_wanted_ = true; }
  Temporary temporary(int64_t bytes);

  std::unique_ptr<Program> finish();

 private:
  struct Recorded {
    Command command;
    std::vector<Operand> operands;
  };
  struct Step {
    std::vector<Recorded> dispatches;
    std::vector<Temporary> temporaries;
  };
  struct Extent {
    const Memory* memory;
    int64_t begin;
    int64_t end;
  };

  void record(const Kernel& kernel, Grid grid, std::span<const std::byte> arguments, std::vector<Operand> operands);
  Extent locate(const Operand& operand);
  Binding view(const Slabs& slabs);
  void place_barriers();

  std::shared_ptr<Gpu> gpu_;
  WeightViews& weights_;
  Memory& scratch_;
  const Plan& plan_;
  std::vector<Lifetime> blocks_;  // The plan's tensors, then the temporaries.
  ScratchLayout layout_;
  std::vector<Step> steps_;  // One an operator.
  std::vector<std::shared_ptr<const void>> kept_;
  bool barrier_wanted_ = false;
};

}  // namespace temper::metal
