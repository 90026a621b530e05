// Launches and prices the kernel of tiled_kernel.cu.

#include "backends/cuda/linear/products.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

dim3 output_blocks(const PackedMatrix& weights, int64_t tokens) {
  return blocks(ceil_div(tokens, kTiledTokens), ceil_div(weights.row_tiles, kTiledRowTiles));
}

bool legal(const Gpu& gpu, const Op& op, const Config& config) {
  return !op.is_decode() && config[0] * kTiledStageBytes <= gpu.shared_bytes;
}

double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  const double rate = (config[0] > 2 ? 0.75 : 0.65) * gpu.tensor_flops_per_us / gpu.multiprocessors;
  double total = 0;
  for (const MatrixGroup& group : matrix_groups(linear)) {
    const dim3 grid = output_blocks(group.shape, linear.x.rows());
    const double block_us = 2 + 2.0 * kTiledRowTiles * kTileRows * kTiledTokens * group.shape.columns / rate;
    total += 4 + ceil_div(grid.x * grid.y, gpu.multiprocessors) * block_us + expansion_microseconds(gpu, group);
  }
  return total;
}

void record(Builder& builder, const Op& op, const Config& config) {
  const ProductRecorder multiply = [&](const Product& product, const FormatKernels& /*half_format*/) {
    builder.launch(tiled_kernel(config[0]),
                   {output_blocks(product.weights, product.tokens), kTiledThreads, config[0] * kTiledStageBytes},
                   product);
  };
  const auto base = [&](const Product& product, const FormatKernels& format) {
    record_expanded(builder, product, format, multiply);
  };
  record_in_turn(builder, op.as<Linear>(), base, multiply);
}

}  // namespace

void add_tiled_family(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Linear::kName,
               .name = "tiled",
               .parameters = {{"stages", {2, 3}}},
               .legal = std::bind_front(legal, std::cref(gpu)),
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
