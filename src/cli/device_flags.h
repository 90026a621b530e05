#pragma once

#include "cli/flags.h"
#include "engine/loading/device_choice.h"

namespace temper {

// --device, -t, --pose-as, --tuning and --explain.
struct DeviceFlags : DeviceChoice {
  void declare(Flags& flags);
};

}  // namespace temper
