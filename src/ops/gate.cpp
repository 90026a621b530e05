#include "ops/gate.h"

#include "ops/activations.h"
#include "ops/reference_memory.h"

namespace temper {

void Gate::validate() const {
  Expect(kName, "x", x).dtype({DType::F32}).rank(2).contiguous();
  Expect(kName, "input", input).dtype({DType::F32}).shape({x.rows(), input.columns()}).contiguous();
  Expect(kName, "weight", weight).dtype({DType::F32}).shape({input.columns()});
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Gate::operands() const { return {.reads = {x, input, weight}, .writes = {out}}; }

Cost Gate::cost() const {
  return {.bytes = static_cast<double>(x.bytes() + input.bytes() + weight.bytes() + out.bytes()),
          .flops = static_cast<double>(2 * input.shape.elements() + x.shape.elements())};
}

Problem Gate::problem() const { return {.sizes = {{"rows", x.rows()}, {"inputs", input.columns()}}}; }

void Gate::reference(ReferenceMemory& memory) const {
  const std::vector<double> weights = memory.all(weight);
  for (int64_t row = 0; row < x.rows(); ++row) {
    const double share = sigmoid(dot(memory.row(input, row), weights));
    std::vector<double> elements = memory.row(x, row);
    for (double& element : elements) element *= share;
    memory.set_row(out, row, elements);
  }
}

}  // namespace temper
