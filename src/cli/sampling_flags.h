#pragma once

#include "cli/flags.h"
#include "engine/generate.h"

namespace temper {

// -n, stop strings and the sampling flags, with llama.cpp's names. The seed is random unless one is given.
void declare_sampling(Flags& flags, GenerateOptions& options);

}  // namespace temper
