#include "backends/metal/families/product.h"

#include <cmath>

namespace temper::metal {
namespace {

using shader::kThreadgroupThreads;
using shader::kTileDepth;
using shader::kTilePadding;

int32_t narrowed(int64_t size) { return static_cast<int32_t>(size); }
Product::Side second_side(const Product& product) {
  return product.sides.size() > 1 ? product.sides[1] : Product::Side{};
}

// That meet one matrix, on average.
double tokens_of(const Product& product) { return static_cast<double>(product.sizes.m) / product.experts_picked; }

Kernel kernel_of(const Product& product, const Tiling& tiling) {
  const Product::Side first = product.sides[0];
  const Product::Side second = second_side(product);
  const shader::Constants constants{.format = static_cast<int32_t>(first.weights),
                                    .second_format = static_cast<int32_t>(second.weights),
                                    .input_format = static_cast<int32_t>(product.x),
                                    .output_format = static_cast<int32_t>(product.out),
                                    .mode = tiling.mode,
                                    .gated = product.sides.size() > 1,
                                    .ragged = product.sizes.k % 16 != 0,
                                    .lanes = tiling.lanes,
                                    .tokens = tiling.tokens,
                                    .outputs = tiling.outputs,
                                    .low_rank = first.rank + second.rank > 0,
                                    .up_format = static_cast<int32_t>(first.up),
                                    .second_up_format = static_cast<int32_t>(second.up),
                                    .routed = product.experts > 0,
                                    .sharing = narrowed(product.sharing)};
  if (tiling.lanes > 0) return team_kernel("multiply_rows", constants);
  int weight_bytes = 0;
  for (const auto& [weights, up, rank] : product.sides) {
    weight_bytes = std::max({weight_bytes, shader::staged_bytes(static_cast<int>(weights)),
                             rank > 0 ? shader::staged_bytes(static_cast<int>(up)) : 0});
  }
  return {.name = "multiply_rows",
          .constants = constants,
          .threads = kThreadgroupThreads,
          .threadgroup_bytes = tiling.tokens * (kTileDepth + kTilePadding) * 4 +
                               kTileDepth * (tiling.outputs + kTilePadding) * weight_bytes};
}

// Each expert may leave a tile partly filled. Tiles that a step does not need end at once.
Grid grid_of(const Product& product, const Tiling& tiling) {
  const int64_t tiles = ceil_div(product.sizes.n, tiling.outputs);
  return {std::min(ceil_div(product.sizes.m, tiling.tokens) + product.experts, product.sizes.m),
          tiling.lanes > 0 ? team_threadgroups(tiles, tiling.lanes) : tiles, product.sizes.batch};
}

Temporary group_picks(Builder& builder, const Product& product, const Tiling& tiling, const Value& picks) {
  const int64_t runs = grid_of(product, tiling).x;
  const Temporary routes = builder.temporary(product.sizes.m * 4 + runs * int64_t{sizeof(shader::ExpertRun)});
  builder.dispatch(
      {.name = "group_picks",
       .constants = {.tokens = tiling.tokens},
       .threads = 256,
       .threadgroup_bytes = product.experts * 8},
      {},
      shader::GroupPicksArguments{
          .picks = narrowed(product.sizes.m), .experts = narrowed(product.experts), .runs = narrowed(runs)},
      {picks, routes});
  builder.barrier();
  return routes;
}

// What one thread does for one side, with `tokens` in its tile.
double thread_instructions(const Product& product, const Tiling& tiling, const Product::Side& side, double tokens) {
  const double weights = decode_instructions(side.weights);
  const double inputs = decode_instructions(product.x);
  const int64_t depth = product.sizes.k + side.rank;
  if (tiling.lanes > 0) {
    const double step = tiling.outputs * weights + tokens * (inputs + 16 + 21 * tiling.outputs);
    return ceil_div(depth, 16 * tiling.lanes) * step + tokens * (4 * reduce_instructions(tiling.lanes) + 24);
  }
  const double patches = tiling.tokens * tiling.outputs / 256.0;
  const double staging = ((weights + 32) * tiling.outputs + (inputs + 8) * tiling.tokens) / 64 + 40;
  const double multiplying = 4 * (16 * patches + (tiling.tokens + tiling.outputs) / 4.0);
  // Past 16 patches of sums, fewer simdgroups fit in a core's registers.
  const double crowding = patches * product.sides.size() > 16 ? 1.25 : 1;
  return (ceil_div(depth, kTileDepth) * (staging + multiplying) + 24 * patches) * crowding;
}

double estimate(const Op& op, const std::vector<Product>& products, const Tiling& tiling) {
  Work work{.bytes = op.cost().bytes};
  for (const Product& product : products) {
    const Grid grid = grid_of(product, tiling);
    const double tokens = tokens_of(product);
    // Experts differ in their numbers of picks, so half a tile of each is empty on average.
    const double tiles = product.experts == 0 ? std::ceil(tokens / tiling.tokens) : (tokens - 1) / tiling.tokens + 1;
    const double threads = tiles * product.experts_picked * static_cast<double>(grid.y * grid.z) * kThreadgroupThreads;
    work.threads += threads;
    for (const Product::Side& side : product.sides) {
      work.instructions += threads * thread_instructions(product, tiling, side, tokens / tiles);
    }
    if (product.experts > 0 && tiling.tokens > 1) work.dispatches = 2;
  }
  return microseconds(work);
}

// Beside the kernel's limits, this leaves out tiles that could not win, to keep sweeps and checks short.
bool suits(const Op& op, const Product& product, const Tiling& tiling) {
  if (!fits_int(product.sizes.m) || !fits_int(product.sizes.n) || !fits_int(product.sizes.k)) return false;
  const auto tokens = static_cast<int64_t>(std::ceil(tokens_of(product) - 1e-6));
  // Only teams give a decode row's bits.
  if (tiling.lanes == 0) return !op.is_decode() && tiling.tokens < std::max<int64_t>(2 * tokens, 17);
  if (!team_suits(op, tiling.lanes, ceil_div(product.sizes.k, 16)) || tiling.tokens * tiling.outputs > 16) return false;
  return tiling.tokens < std::max<int64_t>(2 * tokens, 2) && (tiling.tokens == 8 || tokens <= 4 * tiling.tokens);
}

}  // namespace

void launch_product(Builder& builder, const Product& product, const Tiling& tiling, const ProductOperands& operands) {
  const MatmulLayout& sizes = product.sizes;
  const auto& [first, second] = operands.sides;
  const auto* out = std::get_if<Value>(&operands.out);
  const shader::ProductArguments arguments{
      .x_batch = axes_of(sizes.a, size_bytes(product.x, 1)),
      .weight_batch = axes_of(sizes.b, info(product.sides[0].weights).block_bytes),
      .row_bytes = {size_bytes(product.sides[0].weights, sizes.k), size_bytes(second_side(product).weights, sizes.k)},
      .x_row_bytes = size_bytes(product.x, product.x_head > 0 ? sizes.batch * product.x_head : sizes.k),
      .out_stride = out ? out->row_stride : sizes.n,
      .out_batch_stride = product.out_head > 0 ? product.out_head : sizes.m * sizes.n,
      .gain_stride = operands.gains ? operands.gains.row_stride : 0,
      .tokens = narrowed(sizes.m),
      .outputs = narrowed(sizes.n),
      .inputs = narrowed(sizes.k),
      .ranks = {narrowed(product.sides[0].rank), narrowed(second_side(product).rank)},
      .has_bias = {static_cast<bool>(first.bias), static_cast<bool>(second.bias)},
      .has_residual = static_cast<bool>(operands.residual)};
  Operand routes = operands.picks;
  if (product.experts > 0 && tiling.tokens > 1) routes = group_picks(builder, product, tiling, operands.picks);
  builder.dispatch(kernel_of(product, tiling), grid_of(product, tiling), arguments,
                   {operands.x, first.weights, first.bias, first.narrow, first.up, second.weights, second.bias,
                    second.narrow, second.up, routes, operands.gains, operands.residual, operands.out});
}

void add_product_families(Registry<Builder>& registry, Pipelines& pipelines, std::string_view op_name,
                          std::vector<Product> (*products)(const Op&),
                          void (*launch)(Builder&, const Op&, const Tiling&)) {
  const auto add = [&](std::string_view name, std::vector<Parameter> parameters, Tiling (*tiling_of)(const Config&)) {
    const auto legal = [=, &pipelines](const Op& op, const Config& config) {
      return std::ranges::all_of(products(op), [&](const Product& product) {
        return suits(op, product, tiling_of(config)) && pipelines.admits(kernel_of(product, tiling_of(config)));
      });
    };
    const auto time = [=](const Op& op, const Config& config) { return estimate(op, products(op), tiling_of(config)); };
    registry.add({.op = op_name, .name = name, .parameters = std::move(parameters), .legal = legal, .estimate = time},
                 [=](Builder& builder, const Op& op, const Config& config) { launch(builder, op, tiling_of(config)); });
  };
  const Parameter lanes{"lanes", {8, 32, 128}};
  add("vector", {lanes, {"outputs", {1, 2, 4}}}, [](const Config& config) {
    return Tiling{.mode = shader::kProductVector, .outputs = config[1], .lanes = config[0]};
  });
  add("batch", {lanes, {"tokens", {2, 4, 8}}, {"outputs", {2, 4}}}, [](const Config& config) {
    return Tiling{.mode = shader::kProductBatch, .tokens = config[1], .outputs = config[2], .lanes = config[0]};
  });
  add("matrix", {{"tokens", {16, 32, 64}}, {"outputs", {32, 64}}}, [](const Config& config) {
    return Tiling{.mode = shader::kProductMatrix, .tokens = config[0], .outputs = config[1]};
  });
}

}  // namespace temper::metal
