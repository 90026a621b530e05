// Launches and prices the kernel of stream_kernel.cuh.

#include <algorithm>
#include <bit>

#include "backends/cuda/linear/products.h"
#include "backends/cuda/rows/norm.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kStaticSharedBytes = 1024;
constexpr int kMaxPromptTokens = 512;  // Beyond this a tiled kernel always wins.

// One launch, worked out from a configuration.
struct StreamLaunch {
  StreamLaunch(const Gpu& gpu, const PackedMatrix& weights, const FormatKernels& format, int tokens,
               const Config& config)
      : warps(config[2]), kernel(format.stream[config[0] / 16]) {
    params.strands =
        std::min(kMaxStrands, static_cast<int>(std::bit_ceil(static_cast<unsigned>(weights.column_tiles))));
    params.parts = std::min(config[1], params.strands);
    params.pass_tokens = std::min(config[0], tokens);
    params.stages = config[3];
    params.x_stride_bytes =
        2 * ceil_div(weights.column_tiles, params.parts) * format.tile_columns + 16;  // Staggers banks.
    params.rings_offset = round_up(warps * params.stages * 8, 128);
    params.sums_offset = params.rings_offset + warps * params.stages * format.tile_bytes;
    params.x_offset = params.sums_offset + params.pass_tokens * warps * kTileRows * 4;
    shared_bytes = params.x_offset + int64_t{params.pass_tokens} * params.x_stride_bytes;

    passes = ceil_div(tokens, params.pass_tokens);
    // The fewest blocks that need no more row tiles each than one a multiprocessor would.
    block_tiles = ceil_div(weights.row_tiles, std::max(1, gpu.multiprocessors / (params.parts * passes)));
    shares = ceil_div(weights.row_tiles, block_tiles);
  }

  StreamParams params{};
  int warps;
  Kernel<StreamParams> kernel;
  int64_t shared_bytes;
  int passes;
  int block_tiles;
  int shares;
};

bool legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  const auto tokens = static_cast<int>(linear.x.rows());
  if (config[0] > 4 && config[0] / 2 >= tokens) return false;  // The same launch as a narrower one, or a slower.
  if (!op.is_decode() && tokens > kMaxPromptTokens) return false;
  return std::ranges::all_of(matrix_groups(linear), [&](const MatrixGroup& group) {
    const StreamLaunch launch(gpu, group.shape, group.format, tokens, config);
    return launch.kernel != nullptr && launch.shared_bytes + kStaticSharedBytes <= gpu.shared_bytes;
  });
}

double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  double total = 0;
  for (const MatrixGroup& group : matrix_groups(linear)) {
    const StreamLaunch launch(gpu, group.shape, group.format, static_cast<int>(linear.x.rows()), config);
    const StreamParams& p = launch.params;
    const int block_count = launch.shares * p.parts * launch.passes;
    const int waves = ceil_div(block_count, gpu.multiprocessors);
    const int round_tiles = launch.warps * p.parts / p.strands;
    const int rounds = ceil_div(launch.block_tiles, round_tiles);
    const int warp_tiles = rounds * ceil_div(group.shape.column_tiles, p.strands);

    // A warp's time for one tile: its share of the multiprocessor's issue slots, or its own chain of products.
    const double steps = group.format.tile_columns / 16.0;
    const double tile_us = steps * std::max(0.020, launch.warps * (0.0030 + 0.0012 * ceil_div(p.pass_tokens, 8)));
    const double latency_us = (0.9 + tile_us) / p.stages;
    const double work_us = waves * (warp_tiles * std::max(tile_us, latency_us) + 0.15 * rounds);
    const double memory_us = group.bytes() / (0.9 * gpu.bytes_per_us);
    const double x_us = waves * p.pass_tokens * p.x_stride_bytes / 40e3;
    const double merge_us = p.parts == 1 ? 0 : 2 + p.parts * launch.block_tiles * p.pass_tokens / 400.0;
    const bool overlaps = gpu.hopper && p.pass_tokens <= 8 &&
                          2 * (launch.shared_bytes + 2 * kStaticSharedBytes) <= gpu.shared_bytes + 1024;
    total += std::max(memory_us, work_us) + 0.1 * work_us + x_us + merge_us + (overlaps ? 1.5 : 3.5);
  }
  return total;
}

void record(Builder& builder, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  record_products(builder, linear, [&](const Product& product, const FormatKernels& format) {
    StreamLaunch launch(builder.gpu(), product.weights, format, product.tokens, config);
    StreamParams& params = launch.params;
    params.product = product;
    if (const Norm* norm = builder.storage().folded_norm(linear.x)) params.norm = norm_input(builder, *norm);
    if (params.parts > 1) {
      params.partials =
          builder.workspace<float2>(int64_t{params.parts} * product.tokens * product.weights.row_tiles * kTileRows / 2);
      params.arrivals = builder.counters(launch.shares * launch.passes);
    }
    builder.launch(launch.kernel,
                   {blocks(launch.shares, params.parts, launch.passes), launch.warps * kWarpLanes,
                    static_cast<int>(launch.shared_bytes)},
                   params);
  });
}

}  // namespace

void add_stream_family(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Linear::kName,
               .name = "stream",
               .parameters =
                   {{"tokens", {4, 8, 16, 32}}, {"parts", {1, 2, 4, 8}}, {"warps", {8, 16}}, {"stages", {1, 2, 3, 4}}},
               .legal = std::bind_front(legal, std::cref(gpu)),
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
