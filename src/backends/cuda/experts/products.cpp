#include "backends/cuda/experts/products.h"

#include "backends/cuda/experts/experts.h"
#include "backends/cuda/linear/format_kernels.h"
#include "backends/cuda/weights/packing.h"

namespace temper::cuda {
namespace {

ExpertProduct product_of(const ExpertMatrices& matrices, bool gated, int64_t sharing) {
  const FormatKernels& format = format_kernels(matrices.dtype());
  const PackedMatrix shape = packed_shape(matrices.dtype(), (gated ? 2 : 1) * matrices.outputs(), matrices.inputs());
  return {.dtype = matrices.dtype(),
          .tile_bytes = format.tile_bytes,
          .tile_chunks = format.tile_columns / kChunkColumns,
          .row_tiles = shape.row_tiles,
          .column_tiles = shape.column_tiles,
          .columns = shape.columns,
          .sharing = static_cast<int>(sharing),
          .gated = gated};
}

// Two stacks have their rows interleaved.
void pack(Builder& builder, ExpertProduct& product, std::initializer_list<const ExpertMatrices*> stacks) {
  std::vector<Weight> sources;
  for (const ExpertMatrices* stack : stacks) {
    for (const Value& slab : stack->slabs) sources.push_back(whole_weight(builder, slab));
  }
  const PackedMatrix matrix =
      packed_matrix(builder, sources, stacks.size() == 2 ? WeightLayout::InterleavedTiles : WeightLayout::Tiles);
  product.tiles = matrix.tiles;
  product.shrink = matrix.shrink;
}

}  // namespace

ExpertProblem::ExpertProblem(const Op& op) {
  if (op.is<ExpertsDown>()) {
    down = &op.as<ExpertsDown>();
    x = down->x;
    picks = down->picks;
    experts = down->down.count();
    products = {product_of(down->down, false, 1)};
    return;
  }
  up = &op.as<ExpertsUp>();
  x = up->x;
  picks = up->picks;
  experts = up->up.count();
  const bool gated = up->gate.dtype() == up->up.dtype();
  products = {product_of(up->gate, gated, picks.columns())};
  if (!gated) products.push_back(product_of(up->up, false, picks.columns()));
}

std::vector<ExpertProduct> ExpertProblem::located(Builder& builder) const {
  std::vector<ExpertProduct> result = products;
  if (down != nullptr) {
    pack(builder, result[0], {&down->down});
  } else if (result[0].gated) {
    pack(builder, result[0], {&up->gate, &up->up});
  } else {
    pack(builder, result[0], {&up->gate});
    pack(builder, result[1], {&up->up});
  }
  const Activations halves = builder.half_activations(x);
  for (ExpertProduct& product : result) product.x = halves;
  return result;
}

Mixing ExpertProblem::mixing(Builder& builder) const {
  const auto used = static_cast<int>(picks.columns());
  if (down == nullptr) return {.used = used};
  return {.weights = builder.address<float>(down->weights),
          .residual = builder.address<float>(down->residual),
          .out = builder.address<float>(down->out),
          .used = used,
          .outputs = static_cast<int>(down->out.columns())};
}

void add_experts(Kernels& kernels, const Gpu& gpu) {
  for (const std::string_view op : {ExpertsUp::kName, ExpertsDown::kName}) {
    add_stream_family(kernels, gpu, op);
    add_grouped_families(kernels, gpu, op);
  }
}

}  // namespace temper::cuda
