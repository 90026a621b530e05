#include "ops/gate.h"

#include <cmath>

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/ops/families.h"

namespace temper::cpu {

void add_gate(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<Gate>(machine), [](Builder& builder, const Op& op, const Config& config) {
    const Gate& gate = op.as<Gate>();
    const auto x = builder.ref<const float>(gate.x);
    const auto input = builder.ref<const float>(gate.input);
    const auto weight = builder.ref<const float>(gate.weight);
    const auto out = builder.ref<float>(gate.out);
    const auto inner_product = builder.kernels().delta->inner_product;
    const int64_t width = gate.x.columns();
    const int64_t inputs = gate.input.columns();
    builder.add_row_stage(gate.x.rows(), config[0], 0, [=](int64_t row, std::byte*) {
      const float share = 1 / (1 + std::exp(-inner_product(input.at(row * inputs), weight.get(), inputs)));
      std::transform(x.at(row * width), x.at((row + 1) * width), out.at(row * width),
                     [share](float element) { return element * share; });
    });
  });
}

}  // namespace temper::cpu
