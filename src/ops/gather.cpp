#include "ops/gather.h"

#include "ops/reference_memory.h"

namespace temper {

void Gather::validate() const {
  Expect(kName, "table", table).rank(2).contiguous();
  require(table.dtype != DType::I32, "gather: table has type I32; it accepts floats and weight formats");
  Expect(kName, "indices", indices).dtype({DType::I32}).rank(1);
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Gather::operands() const { return {.reads = {table, indices}, .writes = {out}}; }

Cost Gather::cost() const {
  return {.bytes = static_cast<double>(size_bytes(table.dtype, out.shape.elements()) + indices.bytes() + out.bytes())};
}

Problem Gather::problem() const {
  return {.traits = std::string(name_of(table.dtype)), .sizes = {{"rows", out.rows()}, {"width", out.columns()}}};
}

void Gather::reference(ReferenceMemory& memory) const {
  const std::span<const int32_t> entries = memory.records(indices);
  for (int64_t row = 0; row < out.rows(); ++row) memory.set_row(out, row, memory.row(table, entries[row]));
}

}  // namespace temper
