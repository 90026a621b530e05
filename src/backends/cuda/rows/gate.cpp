#include "ops/gate.h"

#include "backends/cuda/families.h"
#include "backends/cuda/linear/chain.h"

namespace temper::cuda {
namespace {

void record(Builder& builder, const Op& op, const Config& /*config*/) {
  const auto& gate = op.as<Gate>();
  const auto is_in_half_pairs = [&](const Value& value) {
    return builder.storage().is_half(value) && (value.offset | value.row_stride | value.columns()) % 2 == 0;
  };
  const GateParams params{.x = builder.activations(gate.x),
                          .input = builder.activations(gate.input),
                          .out = builder.activations(gate.out),
                          .weight = builder.address<float>(gate.weight),
                          .width = static_cast<int>(gate.x.columns()),
                          .inputs = static_cast<int>(gate.input.columns()),
                          .x_patience = builder.posts().patience(builder.address(gate.x)),
                          .input_patience = builder.posts().patience(builder.address(gate.input))};
  const StreamJob job{.kind = JobKind::Gate, .product = {.epilogue = {.out = params.out}}, .gate = params};
  const bool suits_chain = op.is_decode() && is_in_half_pairs(gate.x) && is_in_half_pairs(gate.input);
  if (suits_chain && Chain::add_rows(builder, job, gate.x.rows())) return;
  builder.launch(gate_kernel(), {blocks(gate.x.rows()), kGateThreads}, params);
}

}  // namespace

void add_gate(Kernels& kernels, const Gpu& /*gpu*/) {
  kernels.add({.op = Gate::kName, .name = "rows", .version = 2}, record);
}

}  // namespace temper::cuda
