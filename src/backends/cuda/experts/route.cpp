// Launches and prices the kernels of route_kernels.cu and route_row.cuh.

#include "ops/route.h"

#include <algorithm>

#include "backends/cuda/experts/experts.h"
#include "backends/cuda/experts/route_params.h"
#include "backends/cuda/linear/chain.h"
#include "backends/cuda/rows/norm.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

Picking picking_of(Builder& builder, const Route& op) {
  return {.bias = builder.address<float>(op.bias),
          .picks = builder.address<int32_t>(op.picks),
          .weights = builder.address<float>(op.out),
          .experts = static_cast<int>(op.router.rows()),
          .used = op.rule.used,
          .groups = op.rule.groups,
          .used_groups = op.rule.used_groups,
          .scale = op.rule.scale,
          .sigmoid = op.rule.gating == Gating::Sigmoid,
          .best_two = op.rule.group_rank == GroupRank::BestTwo,
          .normalize = op.rule.normalize};
}

// Shared memory: the row, each warp's sum for each expert, and room to pick.
Chain::Needs needs_of(const Route& op) {
  const int64_t bytes =
      4 * (op.x.columns() + kStrands * op.router.rows() + picking_floats(static_cast<int>(op.router.rows())));
  return {.work_bytes = static_cast<int>(round_up(std::min<int64_t>(bytes, 1 << 30), 128))};
}

bool rows_legal(const Gpu& gpu, const Op& op, const Config& /*config*/) {
  const auto& route = op.as<Route>();
  return (op.is_decode() || route.x.rows() <= gpu.multiprocessors) &&
         needs_of(route).least_shared_bytes() <= stream_room(gpu);
}

void record_rows(Builder& builder, const Op& problem, const Config& /*config*/) {
  const auto& op = problem.as<Route>();
  const bool normalizes = &problem != builder.plan().ops().data() && is_routed_norm(builder.plan(), (&problem)[-1]);
  const NormInput as_it_is{.x = builder.address<float>(op.x),
                           .row_stride = op.x.row_stride,
                           .width = static_cast<int>(op.x.columns()),
                           .patience = builder.posts().patience(builder.address(op.x))};
  const auto experts = static_cast<int>(op.router.rows());
  const int rows_at_once = std::min(static_cast<int>(op.x.rows()), builder.gpu().multiprocessors);
  const int block_experts = round_up(ceil_div(experts, builder.gpu().multiprocessors / rows_at_once), kStreamTeams);
  StreamJob job{.kind = JobKind::Route,
                .product = {.epilogue = {.out = builder.activations(op.x)}},
                .norm = normalizes ? norm_input(builder, (&problem)[-1].as<Norm>()) : as_it_is,
                .router = {.matrix = builder.address<float>(op.router),
                           .logits = builder.new_posts<float>(op.x.rows() * experts),
                           .picking = picking_of(builder, op),
                           .block_experts = block_experts},
                .shares = ceil_div(experts, block_experts)};
  job.by_shares = SmallDivisor::of(job.shares);
  for (; job.first_token < op.x.rows(); job.first_token += rows_at_once) {
    job.blocks = job.shares * std::min(rows_at_once, static_cast<int>(op.x.rows()) - job.first_token);
    Chain::add(builder, {&job, 1}, needs_of(op));
  }
}

void record_tiles(Builder& builder, const Op& problem, const Config& /*config*/) {
  const auto& op = problem.as<Route>();
  const auto rows = static_cast<int>(op.x.rows());
  const auto experts = static_cast<int>(op.router.rows());
  auto* logits = builder.workspace<float>(int64_t{rows} * experts);
  builder.launch(
      logits_kernel(),
      {blocks(ceil_div(rows, kLogitsTile), ceil_div(experts, kLogitsTile)), kLogitsThreads, kLogitsSharedBytes},
      LogitsParams{builder.address<float>(op.x), builder.address<float>(op.router), logits, rows, experts,
                   static_cast<int>(op.x.columns())});
  builder.launch(
      pick_kernel(),
      {blocks(ceil_div(rows, kPickWarps)), kPickWarps * kWarpLanes, kPickWarps * 4 * picking_floats(experts)},
      PickParams{logits, rows, picking_of(builder, op)});
}

}  // namespace

bool is_routed_norm(const Plan& plan, const Op& op) {
  if (!op.is_decode() || !op.is<Norm>() || &op == &plan.ops().back() || !(&op)[1].is<Route>()) return false;
  const auto& norm = op.as<Norm>();
  const Value& x = (&op)[1].as<Route>().x;
  return is_vectorized(norm) && x.tensor == norm.out.tensor && x.shape == norm.out.shape &&
         plan.tensor(x).storage == Storage::Scratch;
}

void add_route(Kernels& kernels, const Gpu& gpu) {
  // Each row reads the whole router, from L2.
  kernels.add({.op = Route::kName,
               .name = "rows",
               .version = 4,
               .legal = std::bind_front(rows_legal, std::cref(gpu)),
               .estimate = [&gpu](const Op& op, const Config&) { return 4 + 2 * op.cost().flops / gpu.bytes_per_us; }},
              record_rows);
  kernels.add({.op = Route::kName,
               .name = "tiles",
               .legal = [](const Op& op, const Config&) { return !op.is_decode(); },
               .estimate =
                   [&gpu](const Op& op, const Config&) {
                     const auto& route = op.as<Route>();
                     const int64_t tiles =
                         ceil_div(route.x.rows(), kLogitsTile) * ceil_div(route.router.rows(), kLogitsTile);
                     return 6 + ceil_div(tiles, gpu.multiprocessors) * route.x.columns() / 150.0;
                   }},
              record_tiles);
}

}  // namespace temper::cuda
