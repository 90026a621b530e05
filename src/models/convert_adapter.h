#pragma once

#include <cstdint>
#include <string>

#include "models/adapter.h"

namespace temper {

// Writes an adapter for `base` as a GGUF file whose factors have this float type, and returns its size. On any
// failure, what was at `path` is left as it was.
int64_t convert_adapter(Adapter adapter, const Checkpoint& base, DType dtype, const std::string& path);

}  // namespace temper
