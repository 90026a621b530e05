// Linear and Matmul.

#include "ops/linear.h"

#include "backends/metal/families/product.h"

namespace temper::metal {
namespace {

Product::Side side_of(const Projection& projection) {
  return {.weights = projection.weight.dtype,
          .up = projection.low_rank ? projection.low_rank->up.dtype : DType::F32,
          .rank = projection.rank()};
}

// One for each projection, or for a gated pair. They run side by side.
std::vector<Product> linear_products(const Op& source) {
  const auto& op = source.as<Linear>();
  std::vector<Product> products;
  for (const Projection& projection : op.projections) {
    if (!op.gated || products.empty()) {
      products.push_back({.sizes = {.m = op.x.rows(), .n = projection.weight.rows(), .k = op.x.columns()}});
    }
    products.back().sides.push_back(side_of(projection));
  }
  return products;
}

// An adapter's first product has few outputs, so it takes the smallest tiles of the kind that was chosen.
Tiling narrowest(Tiling tiling) {
  if (tiling.lanes == 0) return {.mode = tiling.mode, .tokens = 16, .outputs = 32};
  tiling.outputs = 1;
  return tiling;
}

void launch_linear(Builder& builder, const Op& source, const Tiling& tiling) {
  const auto& op = source.as<Linear>();
  std::vector<ProductOperands::Side> sides;
  int64_t first_rank = 0;
  for (const Projection& projection : op.projections) {
    ProductOperands::Side& side = sides.emplace_back(ProductOperands::Side{projection.weight, projection.bias});
    if (!projection.low_rank) continue;
    const auto& [down, up] = *projection.low_rank;
    side.narrow = builder.temporary(op.x.rows() * down.rows() * 4);
    side.up = up;
    launch_product(builder,
                   {.sizes = {.m = op.x.rows(), .n = down.rows(), .k = down.columns()}, .sides = {{down.dtype}}},
                   narrowest(tiling),
                   {.x = op.x,
                    .sides = {{{down}}},
                    .gains = op.rank_gains.slice_columns(first_rank, down.rows()),
                    .out = side.narrow});
    first_rank += down.rows();
  }
  if (first_rank > 0) builder.barrier();

  auto next_side = sides.begin();
  int64_t column = 0;
  for (const Product& product : linear_products(source)) {
    ProductOperands operands{.x = op.x};
    for (size_t i = 0; i < product.sides.size(); ++i) operands.sides.at(i) = *next_side++;
    if (product.sizes.n == 0) continue;
    if (op.residual) operands.residual = op.residual.slice_columns(column, product.sizes.n);
    operands.out = op.out.slice_columns(column, product.sizes.n);
    launch_product(builder, product, tiling, operands);
    column += product.sizes.n;
  }
}

std::vector<Product> matmul_products(const Op& source) {
  const auto& op = source.as<Matmul>();
  return {{.sizes = op.layout(), .sides = {{op.b.dtype}}, .x = op.a.dtype, .out = op.out.dtype}};
}

void launch_matmul(Builder& builder, const Op& source, const Tiling& tiling) {
  const auto& op = source.as<Matmul>();
  if (op.b_by_columns) throw Unsupported("matmul: on Metal b must lie by rows");
  launch_product(builder, matmul_products(source)[0], tiling, {.x = op.a, .sides = {{{op.b}}}, .out = op.out});
}

}  // namespace

void add_linear_families(Registry<Builder>& registry, Pipelines& pipelines) {
  add_product_families(registry, pipelines, Linear::kName, linear_products, launch_linear);
  add_product_families(registry, pipelines, Matmul::kName, matmul_products, launch_matmul);
}

}  // namespace temper::metal
