#pragma once

#include "backends/cuda/runtime/gpu.h"

namespace temper::cuda {

// Enqueues the filling of memory with kBlank, which even a kernel that starts early finds done. Both ends are aligned
// to 16 bytes.
void fill_blank(const Gpu& gpu, std::byte* start, int64_t bytes);

}  // namespace temper::cuda
