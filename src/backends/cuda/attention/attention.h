#pragma once

#include "backends/cuda/builder.h"
#include "ops/attention.h"

namespace temper::cuda {

// The cost models' best time for prompt rows, in microseconds.
double prompt_estimate(const Gpu& gpu, const Attention& attention);

}  // namespace temper::cuda
