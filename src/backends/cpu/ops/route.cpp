// Two stages: the logits, by the F32 product, which rounds nothing; then each row's picks, by the rule itself.

#include "ops/route.h"

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/matrix_rows.h"

namespace temper::cpu {
namespace {

void record_logits(Builder& builder, const Route& op, int task_rows, const Ref<std::byte>& logits) {
  const int64_t lanes = builder.kernels().lanes;
  const Product& product = builder.kernels().products(DType::F32)->direct;
  const Matrix router = builder.packed_matrix(op.router);
  const Ref<const float> x = builder.ref<const float>(op.x);
  const int64_t rows = op.x.rows();
  const int64_t width = op.x.columns();
  const int64_t experts = op.router.rows();
  const int64_t strip = product.strip_panels * lanes;
  const int64_t strips = ceil_div(experts, strip);

  // The workspace holds activations, sums, and the panels of a router that is not packed.
  const int64_t row_bytes = rounded_row_bytes(product, width);
  const int64_t sums_offset = round_up(task_rows * row_bytes, 256);
  const int64_t panels_offset = sums_offset + round_up(task_rows * strip * 4, 256);
  builder.add_stage(
      ceil_div(rows, task_rows) * strips, panels_offset + product.strip_panels * router.layout.panel_bytes(),
      [=](int64_t task, std::byte* workspace) {
        const int64_t first_row = task / strips * task_rows;
        const int64_t first_expert = task % strips * strip;
        const auto own_rows = static_cast<int>(std::min<int64_t>(rows - first_row, task_rows));
        const int64_t own_experts = std::min(experts - first_expert, strip);
        for (int row = 0; row < own_rows; row += kTileRows) {
          product.prepare(x.at((first_row + row) * width), width, std::min(own_rows - row, kTileRows),
                          workspace + row * row_bytes);
        }
        auto* sums = reinterpret_cast<float*>(workspace + sums_offset);
        product.multiply({.panels = panels_of(router, lanes, first_expert, own_experts, workspace + panels_offset),
                          .panel_bytes = router.layout.panel_bytes(),
                          .panel_count = static_cast<int>(ceil_div(own_experts, lanes)),
                          .blocks = width / product.block_inputs,
                          .activations = workspace,
                          .rows = own_rows,
                          .sums = sums,
                          .sums_stride = strip,
                          .prefetch_bytes = kUsualPrefetchBytes});
        double* target = reinterpret_cast<double*>(logits.get()) + first_row * experts + first_expert;
        for (int row = 0; row < own_rows; ++row) std::copy_n(sums + row * strip, own_experts, target + row * experts);
      });
}

void record(Builder& builder, const Op& problem, const Config& config) {
  const auto& op = problem.as<Route>();
  const int64_t experts = op.router.rows();
  const Ref<std::byte> logits = builder.staging(op.x.rows() * experts * int64_t{sizeof(double)});
  record_logits(builder, op, config[0], logits);

  const Ref<const float> bias = builder.ref<const float>(op.bias);
  const Ref<int32_t> picks = builder.ref<int32_t>(op.picks);
  const Ref<float> weights = builder.ref<float>(op.out);
  const size_t biases = op.bias ? experts : 0;
  builder.add_row_stage(op.x.rows(), kTileRows, experts * int64_t{sizeof(double)},
                        [=, rule = op.rule](int64_t row, std::byte* workspace) {
                          const std::span wide_bias(reinterpret_cast<double*>(workspace), biases);
                          std::copy_n(bias.at(0), biases, wide_bias.begin());
                          const std::span own(reinterpret_cast<const double*>(logits.get()) + row * experts, experts);
                          int64_t place = row * rule.used;
                          for (const auto& [expert, weight] : rule.pick(own, wide_bias)) {
                            *picks.at(place) = expert;
                            *weights.at(place++) = static_cast<float>(weight);
                          }
                        });
}

}  // namespace

void add_route(Registry<Builder>& registry, const Machine& machine) {
  const auto estimate = [machine](const Op& problem, const Config& config) {
    const auto& op = problem.as<Route>();
    const double passes = ceil_div(op.x.rows(), config[0]);
    const double products = problem.cost().flops / (2 * machine.kernels->lanes * Machine::kVectorOpsPerMicrosecond);
    return machine.stage_time(4 * passes, products + passes * op.router.bytes() / (4 * Machine::kBytesPerMicrosecond));
  };
  registry.add({.op = Route::kName,
                .name = "direct",
                .version = 2,
                .parameters = {{"task_rows", {4, 16}}},
                .estimate = estimate},
               record);
}

}  // namespace temper::cpu
