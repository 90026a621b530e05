#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/kernel_table.h"

namespace temper::cpu {

// The instruction sets that this CPU can run, the default first and "portable" last.
std::vector<const Kernels*> runnable_kernels();

// The default for an empty name. Throws for one that this CPU cannot run.
const Kernels& kernels_named(std::string_view name);

}  // namespace temper::cpu
