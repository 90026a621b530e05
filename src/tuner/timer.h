#pragma once

#include <limits>
#include <string>
#include <vector>

#include "tuner/case.h"

namespace temper {

struct Timing {
  std::string configuration;
  bool is_default = false;  // What a model would run.
  double seconds = 0;       // Of one instance of the operator: the median of several runs.
};

// How a case stands against the device's limits.
struct Roofline {
  Cost cost;
  double floor_seconds = 0;  // Nothing can be faster. Zero where the limits are unknown.
  bool bound_by_memory = true;
};

// Times operators with cold caches: a plan repeats the operator over more operands than any cache holds.
class Timer {
 public:
  Timer(Backend& backend, Selector& defaults)
      : backend_(backend), defaults_(defaults), limits_(backend.measure_limits()), stock_(backend) {}

  const Limits& limits() const { return limits_; }
  Roofline roofline(const Case& source);

  // Both throw Unsupported or OutOfMemory.
  Timing time_default(const Case& source);
  std::vector<Timing> time_all(const Case& source);

  // Enough copies of the case to defeat the caches, shared among plans that each take at least this long, or else in
  // one. Their operands are lent until the next call.
  std::vector<Plan> rotation(const Case& source, double plan_seconds = std::numeric_limits<double>::infinity());

 private:
  Timing time_default(const Plan& plan);
  double seconds_each(const Plan& plan, Selector& selector);

  Backend& backend_;
  Selector& defaults_;
  Limits limits_;
  Stock stock_;
};

}  // namespace temper
