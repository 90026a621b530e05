#pragma once

#include <vector>

#include "backends/cuda/builder.h"
#include "backends/cuda/weights/tile_shape.h"

namespace temper::cuda {

// The extents of a matrix once packed, without its address.
PackedMatrix packed_shape(DType dtype, int64_t rows, int64_t columns);

// Throws Unsupported unless the value is all of one constant.
const Weight& whole_weight(const Builder& builder, const Value& value);

// Matrices of one format and width as tiles: stacked, or two of the same height with their rows interleaved.
PackedMatrix packed_matrix(Builder& builder, const std::vector<Weight>& sources, WeightLayout layout);

// A matrix that `make` derives from some weights. It is called only if no earlier program has packed the result.
PackedMatrix derived_matrix(Builder& builder, const std::vector<Weight>& sources, WeightLayout layout, int64_t rows,
                            int64_t columns, const std::function<void(std::span<float>)>& make);

}  // namespace temper::cuda
