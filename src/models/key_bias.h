#pragma once

#include "models/checkpoint.h"

namespace temper {

// Warns if the model's keys have a bias so large that a cache of this type would round the rest of them away.
void warn_of_key_bias(const Checkpoint& checkpoint, DType key_type);

}  // namespace temper
