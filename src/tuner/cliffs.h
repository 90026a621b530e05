#pragma once

#include <functional>

#include "tuner/grid.h"
#include "tuner/sweep_log.h"
#include "tuner/timer.h"

namespace temper::tune {

// A smaller problem may take this many times as long as a larger one.
constexpr double kCliffRatio = 1.25;

// Fills in the times and cliffs of a profile that has sizes. `measure` gives the microseconds at an index. A
// machine's speed wanders, so both ends of a suspected cliff are measured again, in pairs, and the middle ratio
// decides.
void find_cliffs(Profile& profile, const std::function<double(size_t)>& measure);

// With the kernels that the timer's selector chooses. Stops that the device cannot run in good time are left out.
Profile profile_of(Timer& timer, const Walk& walk);

}  // namespace temper::tune
