#pragma once

// What the matmul families share: a Linear as products with packed matrices, and the ending of each.

#include <functional>
#include <optional>
#include <vector>

#include "backends/cuda/builder.h"
#include "backends/cuda/linear/format_kernels.h"
#include "ops/linear.h"

namespace temper::cuda {

// Neighbouring projections of one format, which are packed as one matrix and take one launch.
struct MatrixGroup {
  std::span<const Projection> projections;
  DType dtype;
  const FormatKernels& format;
  PackedMatrix shape;

  double bytes() const { return static_cast<double>(shape.row_tiles) * shape.column_tiles * format.tile_bytes; }
};

std::vector<MatrixGroup> matrix_groups(const Linear& linear);

struct Products {
  std::vector<Product> of_groups;
  // With an adapter: the product of f16 tiles whose sums, times `gains`, are the others' LowRankTerm::hidden.
  std::optional<Product> down;
  Gains gains{};
  std::vector<CombineParams> endings;  // What the products' own epilogues cannot do.
};

// Packs the weights, and finds room for what passes between the launches.
Products prepare_products(Builder& builder, const Linear& linear);
float2* partials_for(Builder& builder, const Product& product, const Spans& spans);
void record_endings(Builder& builder, const Products& products);

using ProductRecorder = std::function<void(const Product&, const FormatKernels&)>;

// Records a whole Linear for a family that takes one product a launch.
void record_in_turn(Builder& builder, const Linear& linear, const ProductRecorder& base, const ProductRecorder& down);

// Expands the weights to f16 tiles a slab at a time, and calls `record` with each slab's product.
void record_expanded(Builder& builder, const Product& product, const FormatKernels& format,
                     const ProductRecorder& record);
double expansion_microseconds(const Gpu& gpu, const MatrixGroup& group);

void add_stream_family(Kernels& kernels, const Gpu& gpu);
void add_wgmma_family(Kernels& kernels, const Gpu& gpu);
void add_tiled_family(Kernels& kernels, const Gpu& gpu);

}  // namespace temper::cuda
