#include "ops/norm.h"

#include "backends/cpu/ops/families.h"

namespace temper::cpu {

void add_norm(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<Norm>(machine), [](Builder& builder, const Op& op, const Config& config) {
    const Norm& norm = op.as<Norm>();
    const auto x = builder.ref<const float>(norm.x);
    const auto gain = builder.ref<const float>(norm.gain);
    const auto bias = builder.ref<const float>(norm.bias);
    const auto out = builder.ref<float>(norm.out);
    const auto normalise = builder.kernels().normalise;
    const int64_t width = norm.x.columns();
    builder.add_row_stage(norm.x.rows(), config[0], 0, [=](int64_t row, std::byte*) {
      normalise({.x = x.at(row * norm.x.row_stride),
                 .gain = gain.get(),
                 .bias = bias.get(),
                 .out = out.at(row * width),
                 .width = width,
                 .epsilon = norm.epsilon,
                 .centre = norm.kind == NormKind::Layer});
    });
  });
}

}  // namespace temper::cpu
