#pragma once

#include <memory>

#include "backends/metal/gpu.h"
#include "dispatch/backend.h"

namespace temper::metal {

Limits measure_limits(const std::shared_ptr<Gpu>& gpu);

}  // namespace temper::metal
