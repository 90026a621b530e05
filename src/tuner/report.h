#pragma once

#include <span>
#include <string>

#include "tuner/sweep_log.h"

namespace temper::tune {

// One page that needs no other file and no script. `devices` come from usable_logs.
std::string html_report(std::span<const Log> devices, std::span<const TuningTable> tables);

}  // namespace temper::tune
