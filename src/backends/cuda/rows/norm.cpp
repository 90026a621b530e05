#include "backends/cuda/rows/norm.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/families.h"
#include "backends/cuda/linear/chain.h"

namespace temper::cuda {
namespace {

bool legal(const Op& op, const Config& config) { return !op.is_decode() || config[0] == kDecodeNormThreads; }

// Best where the row just fills the 16 registers that each thread keeps for it.
double estimate(const Op& op, const Config& config) {
  return 2 + std::abs(std::log2(16.0 * config[0] / static_cast<double>(op.as<Norm>().x.columns())) - 0.4);
}

void record(Builder& builder, const Op& op, const Config& config) {
  const auto& norm = op.as<Norm>();
  const NormParams params{.input = norm_input(builder, norm), .out = builder.activations(norm.out)};
  const StreamJob job{.kind = JobKind::Norm, .product = {.epilogue = {.out = params.out}}, .norm = params.input};
  if (op.is_decode() && is_vectorized(norm) && Chain::add_rows(builder, job, norm.x.rows())) return;
  builder.launch(norm_kernel(is_vectorized(norm)), {blocks(norm.x.rows()), config[0]}, params);
}

}  // namespace

bool is_vectorized(const Norm& norm) {
  return norm.x.columns() % 4 == 0 &&
         std::ranges::all_of(std::array{norm.x, norm.gain, norm.bias, norm.out},
                             [](const Value& value) { return value.offset % 4 == 0 && value.row_stride % 4 == 0; });
}

NormInput norm_input(Builder& builder, const Norm& norm) {
  return {.x = builder.address<float>(norm.x),
          .gain = builder.address<float>(norm.gain),
          .bias = builder.address<float>(norm.bias),
          .row_stride = norm.x.row_stride,
          .width = static_cast<int>(norm.x.columns()),
          .epsilon = norm.epsilon,
          .subtract_mean = norm.kind == NormKind::Layer,
          .patience = builder.posts().patience(builder.address(norm.x))};
}

void add_norm(Kernels& kernels, const Gpu& /*gpu*/) {
  kernels.add({.op = Norm::kName,
               .name = "block",
               .parameters = {{"threads", {32, 64, 128, 256, 512, 1024}}},
               .legal = legal,
               .estimate = estimate},
              record);
}

}  // namespace temper::cuda
