#pragma once

#include "dispatch/tuned_selector.h"
#include "engine/loading/device_choice.h"

namespace temper {

// Those that `choice.tuning` asks for. A user's table that cannot be read is set aside with a warning.
void add_tuning_tables(TunedSelector& selector, const std::string& family, const DeviceChoice& choice);

}  // namespace temper
