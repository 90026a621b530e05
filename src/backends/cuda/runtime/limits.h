#pragma once

#include <memory>

#include "backends/cuda/runtime/gpu.h"
#include "dispatch/backend.h"

namespace temper::cuda {

Limits measure_limits(const std::shared_ptr<const Gpu>& gpu);

}  // namespace temper::cuda
