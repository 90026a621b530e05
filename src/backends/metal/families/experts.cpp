// Route, ExpertsUp and ExpertsDown. Picks stay on the device, so a step never waits for the host.

#include "ops/experts.h"

#include "backends/metal/families/product.h"
#include "ops/route.h"

namespace temper::metal {
namespace {

static_assert(kMaxUsedExperts <= shader::kSimdWidth && kMaxExpertGroups <= shader::kSimdWidth, "a lane holds each");

std::vector<Product> route_products(const Op& source) {
  const auto& op = source.as<Route>();
  return {{.sizes = {.m = op.x.rows(), .n = op.router.rows(), .k = op.x.columns()}, .sides = {{DType::F32}}}};
}

void launch_route(Builder& builder, const Op& source, const Tiling& tiling) {
  const auto& op = source.as<Route>();
  const int64_t experts = op.router.rows();
  const Temporary logits = builder.temporary(op.x.rows() * experts * 4);
  launch_product(builder, route_products(source)[0], tiling, {.x = op.x, .sides = {{{op.router}}}, .out = logits});
  builder.barrier();
  const shader::RouteArguments arguments{.experts = static_cast<int32_t>(experts),
                                         .used = op.rule.used,
                                         .sigmoid = op.rule.gating == Gating::Sigmoid,
                                         .has_bias = static_cast<bool>(op.bias),
                                         .groups = op.rule.groups,
                                         .used_groups = op.rule.used_groups,
                                         .best_two = op.rule.group_rank == GroupRank::BestTwo,
                                         .normalize = op.rule.normalize,
                                         .scale = op.rule.scale};
  builder.dispatch({.name = "pick_experts",
                    .threads = shader::kSimdWidth,
                    .threadgroup_bytes = (2 * experts + shader::kSimdWidth) * 4},
                   {op.x.rows()}, arguments, {logits, op.bias, op.picks, op.out});
}

Product routed_product(const ExpertMatrices& matrices, const Value& picks) {
  return {.sizes = {.m = picks.shape.elements(), .n = matrices.outputs(), .k = matrices.inputs()},
          .sides = {{matrices.dtype()}},
          .experts = matrices.count(),
          .experts_picked = std::max(expected_experts(picks, matrices.count()), 1.0)};
}

std::vector<Product> up_products(const Op& source) {
  const auto& op = source.as<ExpertsUp>();
  Product product = routed_product(op.gate, op.picks);
  product.sides.push_back({op.up.dtype()});
  product.sharing = op.picks.columns();
  return {product};
}

void launch_up(Builder& builder, const Op& source, const Tiling& tiling) {
  const auto& op = source.as<ExpertsUp>();
  launch_product(builder, up_products(source)[0], tiling,
                 {.x = op.x, .sides = {{{op.gate.slabs}, {op.up.slabs}}}, .picks = op.picks, .out = op.out});
}

std::vector<Product> down_products(const Op& source) {
  const auto& op = source.as<ExpertsDown>();
  return {routed_product(op.down, op.picks)};
}

void launch_down(Builder& builder, const Op& source, const Tiling& tiling) {
  const auto& op = source.as<ExpertsDown>();
  const Temporary terms = builder.temporary(op.picks.shape.elements() * op.down.outputs() * 4);
  launch_product(builder, down_products(source)[0], tiling,
                 {.x = op.x, .sides = {{{op.down.slabs}}}, .picks = op.picks, .out = terms});
  builder.barrier();
  const shader::SumPicksArguments arguments{.used = static_cast<int32_t>(op.picks.columns()),
                                            .outputs = static_cast<int32_t>(op.down.outputs()),
                                            .has_residual = static_cast<bool>(op.residual)};
  builder.dispatch({.name = "sum_picks", .threads = shader::kThreadgroupThreads},
                   {ceil_div(op.down.outputs(), shader::kThreadgroupThreads), op.picks.rows()}, arguments,
                   {terms, op.weights, op.residual, op.out});
}

}  // namespace

void add_expert_families(Registry<Builder>& registry, Pipelines& pipelines) {
  add_product_families(registry, pipelines, Route::kName, route_products, launch_route);
  add_product_families(registry, pipelines, ExpertsUp::kName, up_products, launch_up);
  add_product_families(registry, pipelines, ExpertsDown::kName, down_products, launch_down);
}

}  // namespace temper::metal
