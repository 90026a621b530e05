#pragma once

// From timings to tables, and back. These are pure functions: the same logs always give the same tables.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tuner/sweep_log.h"

namespace temper::tune {

// One log a device, in order of family and name, with the points that may be used: the last steady one of each
// problem, on real hardware, with the newest kernel versions that any log of its family has. `notes` says what is not.
// A CPU's problems gain the axis `threads`: what wins on two threads may leave most of sixteen idle.
std::vector<Log> usable_logs(std::span<const Log> logs, std::vector<std::string>& notes);

// A user's table keeps the rows where the default won, so that they override the built-in table's.
enum class Defaults { Drop, Keep };

// A table for each family in `devices`, which come from usable_logs. In each bucket the row is the kernel of least
// worst-case regret, among those that were checked and no slower than the default at every point of every device.
// It must also beat the default somewhere by more than the noise.
std::vector<TuningTable> pool(std::span<const Log> devices, Defaults defaults = Defaults::Drop);

// What a table makes a device run at a point.
const Candidate& chosen(const TuningTable* table, const Point& point);
const TuningTable* table_of(std::span<const TuningTable> tables, std::string_view family);  // May be null.

// Means over a device's points are geometric.
struct Score {
  double share_of_best = 1;  // Of the speed of each point's own winner.
  double worst_regret = 0;   // 0.1 is 10% more time than the winner.
  double gain = 1;           // Speed over the cost model's.
};

struct Evaluation {
  Stamp stamp;
  size_t points = 0;
  Score untuned;
  Score in_sample;
  std::optional<Score> held_out;  // With a table pooled from the family's other devices, if it has any.
};

std::vector<Evaluation> evaluate(std::span<const Log> devices, std::span<const TuningTable> tables);

}  // namespace temper::tune
