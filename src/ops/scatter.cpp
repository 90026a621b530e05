#include "ops/scatter.h"

#include "ops/reference_memory.h"

namespace temper {

void Scatter::validate() const {
  Expect(kName, "x", x).dtype({DType::F32}).rank(2).contiguous();
  Expect(kName, "indices", indices).dtype({DType::I32}).shape({x.rows()});
  Expect(kName, "out", out).dtype({out_dtype()}).shape({out.rows(), x.columns()}).contiguous();
}

Operands Scatter::operands() const { return {.reads = {x, indices}, .writes = {out}}; }

Cost Scatter::cost() const { return {.bytes = static_cast<double>(2 * x.bytes() + indices.bytes())}; }

Problem Scatter::problem() const { return {.sizes = {{"rows", x.rows()}, {"width", x.columns()}}}; }

void Scatter::reference(ReferenceMemory& memory) const {
  const std::span<const int32_t> entries = memory.records(indices);
  for (int64_t row = 0; row < x.rows(); ++row) {
    if (entries[row] >= 0) memory.set_row(out, entries[row], memory.row(x, row));
  }
}

}  // namespace temper
