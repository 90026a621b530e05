// LatentStore and HeadLinear, which stand around Attention in multi-head latent attention.

#include "ops/latent.h"

#include "backends/metal/families/product.h"

namespace temper::metal {
namespace {

constexpr int kSimdgroups = shader::kThreadgroupThreads / shader::kSimdWidth;

Kernel store_kernel(const LatentStore& op) {
  return {.name = "latent_store",
          .constants = {.format = format_of(op.cache.keys),
                        .key_dim = op.cache.key_dim(),
                        .value_dim = op.cache.value_dim()},
          .threads = shader::kThreadgroupThreads,
          .threadgroup_bytes = kSimdgroups * std::max(op.cache.key_dim(), op.head_size()) * 4};
}

void launch_store(Builder& builder, const Op& source, const Config& /*config*/) {
  const auto& op = source.as<LatentStore>();
  const shader::RopeStoreArguments arguments{.strides = {op.queries.row_stride, op.entries.row_stride, 0},
                                             .has_gain = {0, static_cast<bool>(op.gain), 0},
                                             .heads = op.heads,
                                             .head_size = op.head_size(),
                                             .pairs = op.rope_dim() / 2,
                                             .adjacent = op.rope.pairing == RopePairing::Adjacent,
                                             .magnitude = op.rope.magnitude,
                                             .epsilon = op.epsilon};
  builder.dispatch(
      store_kernel(op), {ceil_div(op.heads + 1, kSimdgroups), op.queries.rows()}, arguments,
      {op.queries, op.entries, op.gain, op.rope.frequencies, op.positions, op.slots, op.cache.keys, op.out});
}

// The heads are a batch. Its strides in the weight count blocks.
std::vector<Product> head_products(const Op& source) {
  const auto& op = source.as<HeadLinear>();
  Product product{.sizes = {.batch = op.heads(), .m = op.x.rows(), .n = op.outputs(), .k = op.inputs()},
                  .sides = {{op.weight.dtype}},
                  .x_head = op.inputs() + op.kept(),
                  .out_head = op.outputs() + op.kept()};
  product.sizes.a.push(op.heads(), product.x_head);
  product.sizes.b.push(op.heads(), product.sizes.n * product.sizes.k / info(op.weight.dtype).block_elements);
  return {product};
}

void launch_heads(Builder& builder, const Op& source, const Tiling& tiling) {
  const auto& op = source.as<HeadLinear>();
  launch_product(builder, head_products(source)[0], tiling, {.x = op.x, .sides = {{{op.weight}}}, .out = op.out});
  if (op.kept() == 0) return;
  const shader::CopyEndsArguments arguments{
      .x_head = op.inputs() + op.kept(), .out_head = op.outputs() + op.kept(), .count = op.kept()};
  builder.dispatch({.name = "copy_ends", .threads = shader::kSimdWidth}, {op.x.rows() * op.heads()}, arguments,
                   {op.x, op.out});
}

}  // namespace

void add_latent_families(Registry<Builder>& registry, Pipelines& pipelines) {
  const auto legal = [&pipelines](const Op& op, const Config&) {
    return pipelines.admits(store_kernel(op.as<LatentStore>()));
  };
  registry.add({.op = LatentStore::kName, .name = "heads", .legal = legal}, launch_store);
  add_product_families(registry, pipelines, HeadLinear::kName, head_products, launch_heads);
}

}  // namespace temper::metal
