// The experts of a few rows, each on its own and with nothing sorted, as a job for linear/stream_kernel.cuh.

#include <algorithm>

#include "backends/cuda/experts/products.h"
#include "backends/cuda/linear/chain.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kMaxRows = 16;  // Beyond this, grouping always wins.

// A row is a pass. The picks' gated matrices lie one above another, and their down matrices side by side.
struct ExpertsJob {
  ExpertsJob(const Gpu& gpu, const ExpertProblem& problem) {
    const ExpertProduct& product = problem.products[0];
    const auto used = static_cast<int>(problem.picks.columns());
    const auto rows = static_cast<int>(problem.picks.rows());
    const int row_tiles = product.gated ? used * product.row_tiles : product.row_tiles;
    const int pick_spans = ceil_div(product.column_tiles, kStrands);
    const int spans = product.gated ? pick_spans : used * pick_spans;
    job = {.product = {.weights = {.rows = row_tiles * kTileRows,
                                   .columns = product.columns,
                                   .row_tiles = row_tiles,
                                   .column_tiles = product.column_tiles},
                       .tokens = rows},
           .experts = {.used = used, .row_tiles = product.row_tiles, .spans = pick_spans},
           .dtype = product.dtype,
           .tile_bytes = product.tile_bytes,
           .tile_columns = product.tile_chunks * kChunkColumns,
           .spans = {.tiles = kStrands, .count = spans, .in_part = spans, .parts = 1},
           .share_tiles = ceil_div(row_tiles, gpu.multiprocessors / rows),
           .pass_tokens = 1,
           .stages_in_flight = product.gated ? 3 : 1};  // Nothing can go on until the gated ones have come.
    job.shares = ceil_div(row_tiles, job.share_tiles);
    job.blocks = job.shares * rows;
    needs = lay_out_shared(gpu, job, product.gated ? 1 : used, 0);
  }

  StreamJob job;
  Chain::Needs needs;
};

bool legal(const Gpu& gpu, const Op& op, const Config& /*config*/) {
  const ExpertProblem problem(op);
  return problem.products.size() == 1 && problem.picks.rows() <= std::min(kMaxRows, gpu.multiprocessors) &&
         ExpertsJob(gpu, problem).needs.least_shared_bytes() <= stream_room(gpu);
}

double estimate(const Gpu& gpu, const Op& op, const Config& /*config*/) {
  const ExpertProblem problem(op);
  const double memory_us = problem.pick_count() * expert_bytes(problem.products[0]) / (0.85 * gpu.bytes_per_us);
  return 2 + std::max(memory_us, multiplying_microseconds(ExpertsJob(gpu, problem).job));
}

void record(Builder& builder, const Op& op, const Config& /*config*/) {
  const ExpertProblem problem(op);
  auto [job, needs] = ExpertsJob(builder.gpu(), problem);
  const ExpertProduct product = problem.located(builder)[0];
  job.product.weights.tiles = product.tiles;
  job.product.weights.shrink = product.shrink;
  job.product.x = product.x;
  job.experts.picks = builder.address<int32_t>(problem.picks);
  if (problem.up != nullptr) {
    job.product.epilogue = {.out = builder.activations(problem.up->out), .gated = true};
    job.product.epilogue.out.row_stride *= job.experts.used;
  } else {
    const Mixing mixing = problem.mixing(builder);
    job.experts.weights = mixing.weights;
    job.product.epilogue = {.out = {mixing.out, mixing.outputs}, .residual = mixing.residual};
  }
  Chain::add(builder, {&job, 1}, needs);
}

}  // namespace

void add_stream_family(Kernels& kernels, const Gpu& gpu, std::string_view op) {
  kernels.add({.op = op,
               .name = "stream",
               .version = 3,
               .legal = std::bind_front(legal, std::cref(gpu)),
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
