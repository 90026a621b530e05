#pragma once

// What the families for ExpertsUp and ExpertsDown share: either operator as products with packed matrices.

#include <vector>

#include "backends/cuda/builder.h"
#include "backends/cuda/experts/params.h"
#include "ops/experts.h"

namespace temper::cuda {

struct ExpertProblem {
  explicit ExpertProblem(const Op& op);

  // One, unless gate and up differ in format: then they are two, and neither is gated. They have no addresses.
  std::vector<ExpertProduct> products;
  Value x;
  Value picks;
  int64_t experts = 0;
  const ExpertsUp* up = nullptr;
  const ExpertsDown* down = nullptr;

  int64_t pick_count() const { return picks.shape.elements(); }
  // The products with their addresses. Packs the weights, and converts x if need be.
  std::vector<ExpertProduct> located(Builder& builder) const;
  Mixing mixing(Builder& builder) const;
};

inline double expert_bytes(const ExpertProduct& product) {
  return static_cast<double>(product.row_tiles) * product.column_tiles * product.tile_bytes;
}

// Each adds its families for one of the two operators.
void add_stream_family(Kernels& kernels, const Gpu& gpu, std::string_view op);
void add_grouped_families(Kernels& kernels, const Gpu& gpu, std::string_view op);

}  // namespace temper::cuda
