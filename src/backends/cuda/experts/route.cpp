// Launches and prices the kernels of route_kernels.cu.

#include "ops/route.h"

#include "backends/cuda/experts/experts.h"
#include "backends/cuda/experts/route_params.h"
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

int64_t row_shared_bytes(const Route& op) { return 4 * op.x.columns() + op.router.rows() * kPickingBytes; }

void record_rows(Builder& builder, const Op& problem, const Config& /*config*/) {
  const auto& op = problem.as<Route>();
  const Plan& plan = builder.plan();
  const bool normalizes = &problem != plan.ops().data() && is_routed_norm(plan, (&problem)[-1]);
  const NormInput as_it_is{
      .x = builder.address<float>(op.x), .row_stride = op.x.row_stride, .width = static_cast<int>(op.x.columns())};
  builder.launch(
      route_row_kernel(),
      {blocks(op.x.rows() * ceil_div(op.router.rows(), kRouteRowExperts)), kRouteRowThreads,
       static_cast<int>(row_shared_bytes(op))},
      RouteRowParams{.input = normalizes ? norm_input(builder, (&problem)[-1].as<Norm>()) : as_it_is,
                     .normalized = builder.activations(op.x),
                     .router = builder.address<float>(op.router),
                     .mailboxes = reinterpret_cast<uint64_t*>(builder.counters(2 * op.x.rows() * op.router.rows())),
                     .picking = picking_of(builder, op)});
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
  builder.launch(pick_kernel(),
                 {blocks(ceil_div(rows, kPickWarps)), kPickWarps * kWarpLanes, kPickWarps * experts * kPickingBytes},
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
               .legal =
                   [&gpu](const Op& op, const Config&) {
                     return row_shared_bytes(op.as<Route>()) + kStaticSharedBytes <= gpu.shared_bytes;
                   },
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
