#pragma once

#include <string>
#include <vector>

#include "cli/flags.h"

namespace temper {

// --lora and --lora-scaled.
struct AdapterFlags {
  std::vector<std::string> paths;
  std::vector<float> scales;  // One for each path.

  void declare(Flags& flags);
};

}  // namespace temper
