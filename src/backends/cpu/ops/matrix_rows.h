#pragma once

// Some rows of a matrix, as a product takes them.

#include "backends/cpu/builder.h"

namespace temper::cpu {

constexpr int kUsualPrefetchBytes = 8192;
constexpr int kUsualStripBytes = 24 << 10;

inline const Products& products_for(const Kernels& kernels, DType dtype) {
  const Products* own = kernels.products(dtype);
  return own != nullptr ? *own : *kernels.decoded(PanelLayout(dtype, 0, kernels.lanes).decoded_weights());
}

inline const Product& product_for(const Kernels& kernels, const Value& weight, bool tiled) {
  const Products& products = products_for(kernels, weight.dtype);
  return tiled ? products.tiled : products.direct;
}

// Of a row of activations, as the product takes it.
inline int64_t rounded_row_bytes(const Product& product, int64_t inputs) {
  return inputs / product.block_inputs * product.activation_bytes;
}

// The panels of `count` rows from `first`, which starts a panel. If the matrix is not packed they are made in `spare`.
inline const std::byte* panels_of(const Matrix& matrix, int64_t lanes, int64_t first, int64_t count, std::byte* spare) {
  if (const std::byte* panels = matrix.panels()) return panels + first / lanes * matrix.layout.panel_bytes();
  matrix.layout.pack(matrix.rows.at(first * matrix.layout.row_bytes()), count, spare);
  return spare;
}

}  // namespace temper::cpu
