#pragma once

#include <functional>
#include <limits>
#include <span>

#include "dispatch/backend.h"
#include "tuner/grid.h"
#include "tuner/sweep_log.h"

namespace temper::tune {

struct SweepOptions {
  std::span<const Point> earlier;  // Not timed again, if they were steady and their kernels have not changed.
  double budget_seconds = std::numeric_limits<double>::infinity();
  std::function<void(const Point&)> record;  // Called as each point is finished.
};

struct SweepCounts {
  int timed = 0;
  int resumed = 0;
  int skipped = 0;  // Unsupported, too slow here, or with a single configuration.
  int left = 0;     // When the budget ran out.
  int unsteady = 0;
  int wrong = 0;  // Candidates, not points.
};

// Races every legal configuration at each stop of each walk. Progress goes to the log.
SweepCounts sweep(Backend& backend, std::span<const Walk> walks, const SweepOptions& options);

}  // namespace temper::tune
