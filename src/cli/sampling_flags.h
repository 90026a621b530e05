#pragma once

#include "cli/flags.h"
#include "engine/generator.h"

namespace temper {

// -n, stop strings and the sampling flags, with llama.cpp's names. The seed is random unless one is given.
void declare_sampling(Flags& flags, Request& request);

}  // namespace temper
