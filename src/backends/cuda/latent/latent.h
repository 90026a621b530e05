#pragma once

#include "backends/cuda/builder.h"

namespace temper::cuda {

// A HeadLinear's weight on the device. These matrices are about a fiftieth of a model, so they are kept as f16 and one
// kernel serves every format.
const uint16_t* as_halves(Builder& builder, const Value& matrices);

}  // namespace temper::cuda
