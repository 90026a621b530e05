#include "tuner/timer.h"

#include <algorithm>
#include <cmath>

#include "tuner/forcing_selector.h"

namespace temper {
namespace {

constexpr double kRotationBytes = 256 << 20;
constexpr double kRotationSeconds = 0.05;  // An operator that computes for longer gains nothing from a warm cache.
constexpr double kLaunchSeconds = 3e-6;    // What any operator takes.
constexpr int kMaxCopies = 128;
constexpr size_t kMinRuns = 3;
constexpr size_t kMaxRuns = 11;
constexpr double kRunSeconds = 0.03;  // Past this, kMinRuns are enough.

// Remembers what another selector chose.
class RecordingSelector final : public Selector {
 public:
  explicit RecordingSelector(Selector& inner) : inner_(inner) {}

  std::optional<Selection> select(const Op& op, Families families) override {
    const std::optional<Selection> selection = inner_.select(op, families);
    if (selection) chosen_ = selection->choice.str();
    return selection;
  }
  const std::string& chosen() const { return chosen_; }

 private:
  Selector& inner_;
  std::string chosen_ = "default";
};

}  // namespace

Roofline Timer::roofline(const Case& source) {
  Workload workload(source.row_kind, source.seed(), &stock_);
  source.record(workload);
  const Op op = workload.last_op();
  const Cost cost = op.cost();
  if (limits_.read_bytes_per_second == 0) return {.cost = cost};

  // An operator that writes about as much as it reads is held to the speed of a copy.
  const bool copies = 4.0 * op.operands().writes.front().bytes() > cost.bytes;
  const double moving = cost.bytes / (copies ? limits_.copy_bytes_per_second : limits_.read_bytes_per_second);
  const double computing = cost.flops / limits_.flops_per_second;
  return {.cost = cost, .floor_seconds = std::max(moving, computing), .bound_by_memory = moving >= computing};
}

std::vector<Plan> Timer::rotation(const Case& source, double plan_seconds) {
  const Roofline bounds = roofline(source);
  const double wanted = std::min(kRotationBytes / bounds.cost.bytes + 1, kRotationSeconds / bounds.floor_seconds);
  const int copies = static_cast<int>(std::ceil(std::clamp<double>(wanted, 1, kMaxCopies)));
  const int count =
      static_cast<int>(std::clamp<double>(copies * (bounds.floor_seconds + kLaunchSeconds) / plan_seconds, 1, copies));
  stock_.take_back();
  std::vector<Plan> plans;
  for (int index = 0; index < count; ++index) {
    Workload workload(source.row_kind, source.seed() + index, &stock_);
    for (int copy = 0; copy < (copies + count / 2) / count; ++copy) source.record(workload);
    plans.push_back(workload.plan_on(backend_));
  }
  return plans;
}

double Timer::seconds_each(const Plan& plan, Selector& selector) {
  const std::unique_ptr<Program> program = backend_.compile(plan, selector);
  program->timed_run();
  std::vector<double> runs;
  for (double spent = 0; runs.size() < (spent < kRunSeconds ? kMaxRuns : kMinRuns);) {
    spent += runs.emplace_back(program->timed_run());
  }
  std::ranges::sort(runs);
  return runs[runs.size() / 2] / plan.ops().size();
}

Timing Timer::time_default(const Plan& plan) {
  RecordingSelector selector(defaults_);
  const double seconds = seconds_each(plan, selector);
  return {.configuration = selector.chosen(), .is_default = true, .seconds = seconds};
}

Timing Timer::time_default(const Case& source) { return time_default(rotation(source).front()); }

std::vector<Timing> Timer::time_all(const Case& source) {
  const Plan plan = rotation(source).front();
  std::vector<Timing> timings = {time_default(plan)};
  ForcingSelector selector(source.op);
  do {
    const double seconds = seconds_each(plan, selector);
    if (selector.str() != timings[0].configuration) {
      timings.push_back({.configuration = selector.str(), .seconds = seconds});
    }
  } while (selector.advance());
  std::ranges::stable_sort(timings, {}, &Timing::seconds);
  return timings;
}

}  // namespace temper
