#pragma once

// The kernel for x W^T, which Linear, Matmul, routing and experts all run on.

#include <array>
#include <vector>

#include "backends/metal/families/common.h"
#include "ops/matmul.h"

namespace temper::metal {

// One dispatch's formats and sizes, which are all that choosing a configuration needs.
struct Product {
  struct Side {
    DType weights = DType::F32;
    DType up = DType::F32;
    int64_t rank = 0;  // Of its adapter.
  };

  MatmulLayout sizes;
  std::vector<Side> sides;  // Two if it is gated.
  DType x = DType::F32;
  DType out = DType::F32;

  // For a batch whose matrices lie side by side in each row: the columns that each takes of x and of `out`.
  int64_t x_head = 0;
  int64_t out_head = 0;

  // With experts, the m tokens are picks.
  int64_t experts = 0;
  double experts_picked = 1;  // On average.
  int64_t sharing = 1;        // Neighbouring picks that have the same row of x.
};

struct ProductOperands {
  struct Side {
    Operand weights;
    Value bias;
    Temporary narrow;  // F32 [m, rank]: the input of `up`.
    Value up;
  };

  Operand x;
  std::array<Side, 2> sides;
  Value picks;
  Value gains;  // Multiply the sums.
  Value residual;
  Operand out;  // A Value may be strided, and `residual` with it.
};

// A configuration: how the result is cut.
struct Tiling {
  shader::ProductMode mode;
  int tokens = 1;
  int outputs = 1;
  int lanes = 0;  // Of a team. The matrix kernel has none.
};

void launch_product(Builder& builder, const Product& product, const Tiling& tiling, const ProductOperands& operands);

// Registers the families vector, batch and matrix for an operator. `products` gives those that decide the choice.
void add_product_families(Registry<Builder>& registry, Pipelines& pipelines, std::string_view op,
                          std::vector<Product> (*products)(const Op&),
                          void (*launch)(Builder&, const Op&, const Tiling&));

}  // namespace temper::metal
