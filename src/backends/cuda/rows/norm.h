#pragma once

#include "backends/cuda/builder.h"
#include "backends/cuda/rows/norm_params.h"

namespace temper::cuda {

// Whether every operand can be moved four floats at a time.
bool is_vectorized(const Norm& norm);

NormInput norm_input(Builder& builder, const Norm& norm);

}  // namespace temper::cuda
