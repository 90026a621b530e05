#pragma once

#include <vector>

#include "backends/cuda/builder.h"
#include "backends/cuda/weights/tile_shape.h"

namespace temper::cuda {

// The extents of a matrix once packed, without its address.
PackedMatrix packed_shape(DType dtype, int64_t rows, int64_t columns);

// Matrices of one format and width as tiles: stacked, or two of the same height with their rows interleaved.
PackedMatrix packed_matrix(Builder& builder, const std::vector<Weight>& sources, WeightLayout layout);

}  // namespace temper::cuda
