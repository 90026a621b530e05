#pragma once

#include "cli/engine_flags.h"

namespace temper {

// `temper check -m MODEL`: a decode row's logits must not depend on what else is in its step. Returns the exit status.
int check_model(EngineFlags flags, bool quick);

}  // namespace temper
