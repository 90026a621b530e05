#include "ops/scatter.h"

#include "backends/cpu/ops/families.h"

namespace temper::cpu {

void add_scatter(Registry<Builder>& registry, const Machine& machine) {
  const auto rows_of = [](const Op& op) { return op.as<Scatter>().x.rows(); };
  registry.add(row_family(Scatter::kName, machine, rows_of), [](Builder& builder, const Op& op, const Config& config) {
    const Scatter& scatter = op.as<Scatter>();
    const auto x = builder.ref<const float>(scatter.x);
    const auto indices = builder.ref<const int32_t>(scatter.indices);
    const auto out = builder.ref<float>(scatter.out);
    const int64_t width = scatter.x.columns();
    builder.add_row_stage(scatter.x.rows(), config[0], 0, [=](int64_t row, std::byte*) {
      if (const int64_t entry = *indices.at(row); entry >= 0)
        std::copy_n(x.at(row * width), width, out.at(entry * width));
    });
  });
}

}  // namespace temper::cpu
