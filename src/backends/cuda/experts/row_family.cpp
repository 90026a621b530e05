// Launches and prices the kernel of row_kernel.cu.

#include <algorithm>

#include "backends/cuda/experts/products.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kMaxRows = 16;  // Beyond this, grouping always wins.

// One launch, worked out from a configuration.
struct RowLaunch {
  RowLaunch(const Gpu& gpu, const ExpertProblem& problem, const Config& config) {
    const ExpertProduct& product = problem.products[0];
    const auto used = static_cast<int>(problem.picks.columns());
    const int run_lines = product.gated ? 1 : used;
    const int runs = used * product.row_tiles / run_lines;
    const int most_runs = std::min(kMaxRowLines, kMaxRowTiles / product.column_tiles) / run_lines;
    if (most_runs == 0) return;

    // Whole waves of one block a multiprocessor.
    const auto rows = static_cast<int>(problem.picks.rows());
    const int waves = ceil_div(rows * ceil_div(runs, most_runs), gpu.multiprocessors);
    shares = std::min(runs, waves * gpu.multiprocessors / rows);
    block_tiles = ceil_div(runs, shares) * run_lines * product.column_tiles;

    params.stages = config[0];
    params.ring_offset = round_up(kRowWarps * params.stages * 8, 128);
    params.sums_offset = params.ring_offset + std::min(block_tiles, kRowWarps * params.stages) * product.tile_bytes;
    params.x_offset = params.sums_offset + block_tiles * kTileRows * 4;
    shared_bytes = params.x_offset + run_lines * product.column_tiles * product.tile_chunks * kChunkColumns * 2;
    // Launched early, blocks that can share a multiprocessor are placed unevenly. The first of the two launches
    // prevents that for both: it takes just over half, and leaves room for one block of the second.
    if (gpu.hopper && product.gated) shared_bytes = std::max(shared_bytes, gpu.shared_bytes / 2 + 1024);
  }

  RowParams params{};
  int shares = 0;
  int block_tiles = 0;
  int shared_bytes = 0;
};

// Whether an earlier operator read these picks and waited for them. See row_kernel.cu.
bool are_ready(const Plan& plan, const ExpertsDown& down) {
  return std::ranges::any_of(plan.ops(), [&](const Op& op) {
    return op.is<ExpertsUp>() && op.as<ExpertsUp>().out.tensor == down.x.tensor &&
           plan.tensor(down.x).storage == Storage::Scratch && op.as<ExpertsUp>().picks.tensor == down.picks.tensor;
  });
}

bool legal(const Gpu& gpu, const Op& op, const Config& config) {
  const ExpertProblem problem(op);
  if (problem.products.size() != 1 || problem.picks.rows() > kMaxRows) return false;
  const RowLaunch launch(gpu, problem, config);
  const bool is_distinct = config[0] == 1 || kRowWarps * (config[0] - 1) < launch.block_tiles;
  return launch.shares > 0 && is_distinct && launch.shared_bytes <= gpu.shared_bytes;
}

double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const ExpertProblem problem(op);
  const RowLaunch launch(gpu, problem, config);
  const double memory_us = problem.pick_count() * expert_bytes(problem.products[0]) / (0.85 * gpu.bytes_per_us);
  const bool overlaps = launch.shared_bytes <= gpu.shared_bytes * (problem.up != nullptr ? 0.6 : 0.48);
  return 2 + memory_us * (1 + 0.2 / config[0]) + (overlaps ? 0 : 1.5);
}

void record(Builder& builder, const Op& op, const Config& config) {
  const ExpertProblem problem(op);
  RowLaunch launch(builder.gpu(), problem, config);
  RowParams& params = launch.params;
  params.product = problem.located(builder)[0];
  params.picks = builder.address<int32_t>(problem.picks);
  params.picks_are_ready = problem.down != nullptr && are_ready(builder.plan(), *problem.down);
  if (problem.up != nullptr) params.hidden = builder.activations(problem.up->out);
  params.mixing = problem.mixing(builder);
  builder.launch(row_kernel(), {blocks(launch.shares, problem.picks.rows()), kRowThreads, launch.shared_bytes}, params);
}

}  // namespace

void add_row_family(Kernels& kernels, const Gpu& gpu, std::string_view op) {
  kernels.add({.op = op,
               .name = "row",
               .parameters = {{"stages", {1, 2, 3, 4}}},
               .legal = std::bind_front(legal, std::cref(gpu)),
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
