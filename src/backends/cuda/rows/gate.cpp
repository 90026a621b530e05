#include "ops/gate.h"

#include "backends/cuda/families.h"
#include "backends/cuda/rows/gate_params.h"

namespace temper::cuda {
namespace {

void record(Builder& builder, const Op& op, const Config& /*config*/) {
  const auto& gate = op.as<Gate>();
  const GateParams params{.x = builder.activations(gate.x),
                          .input = builder.activations(gate.input),
                          .out = builder.activations(gate.out),
                          .weight = builder.address<float>(gate.weight),
                          .width = static_cast<int>(gate.x.columns()),
                          .inputs = static_cast<int>(gate.input.columns())};
  builder.launch(gate_kernel(params.input.is_half), {blocks(gate.x.rows()), kGateThreads}, params);
}

}  // namespace

void add_gate(Kernels& kernels, const Gpu& /*gpu*/) { kernels.add({.op = Gate::kName, .name = "rows"}, record); }

}  // namespace temper::cuda
