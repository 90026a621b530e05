#include "tuner/sweep.h"

#include <algorithm>
#include <chrono>

#include "core/log.h"
#include "dispatch/registry.h"
#include "tuner/device_track.h"
#include "tuner/timer.h"

namespace temper::tune {
namespace {

constexpr double kSlowSeconds = 0.02;  // A problem that must take longer would eat the budget.
constexpr double kProgressSeconds = 5;

// A back end shows its kernel families only to a selector. This one notes them, and declines.
struct FamilyProbe final : Selector {
  std::optional<Selection> select(const Op& /*op*/, Families offered) override {
    families.assign(offered.begin(), offered.end());
    return std::nullopt;
  }
  std::vector<const KernelFamily*> families;
};

class Sweep {
 public:
  Sweep(Backend& backend, const SweepOptions& options)
      : backend_(backend), options_(options), timer_(backend, cost_model_) {}

  SweepCounts run(std::span<const Walk> walks) {
    for (const Walk& walk : walks) counts_.left += static_cast<int>(walk.stops.size());
    for (const Walk& walk : walks) {
      for (const Walk::Stop& stop : walk.stops) {
        if (elapsed() >= options_.budget_seconds) return counts_;
        try {
          visit(walk, stop);
        } catch (const Unsupported& error) {
          skip(stop, error.what());
        } catch (const OutOfMemory& error) {
          skip(stop, error.what());
        }
        --counts_.left;
        show_progress(walk);
      }
    }
    return counts_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void skip(const Walk::Stop& stop, std::string_view reason) {
    ++counts_.skipped;
    log_debug("skipped {}: {}", stop.source.title(), reason);
  }

  Families families_of(const Case& source) {
    if (!families_.contains(source.op)) {
      FamilyProbe probe;
      try {
        backend_.compile(timer_.repeated(source), probe);
      } catch (const Unsupported&) {
        if (probe.families.empty()) throw;
      }
      families_[source.op] = probe.families;
    }
    return families_[source.op];
  }

  void visit(const Walk& walk, const Walk::Stop& stop) {
    const Families families = families_of(stop.source);
    Point point{.walk = walk.title, .axis = walk.axis, .size = stop.size};
    for (const KernelFamily* family : families) point.versions.emplace(family->name, family->version);
    if (std::ranges::any_of(options_.earlier, [&](const Point& old) {
          return old.size == point.size && old.walk == point.walk && old.versions == point.versions && old.steady;
        })) {
      ++counts_.resumed;
      return;
    }
    if (timer_.roofline(stop.source).floor_seconds > kSlowSeconds) return skip(stop, "it is slow on this device");

    const Plan plan = timer_.repeated(stop.source);
    const Op& op = plan.ops().back();
    std::vector<Choice> choices = candidates(op, families);
    if (choices.size() < 2) return skip(stop, "there is nothing to choose");
    const auto by_default = std::ranges::find(choices, cost_model_.select(op, families).value().choice);
    std::rotate(choices.begin(), by_default, by_default + 1);
    point.problem = Region::parse(describe(op));
    for (const Choice& choice : choices) point.candidates.push_back({.kernel = choice.str()});

    DeviceTrack track(backend_, plan, choices);
    race(track, point);
    tally(point);
    options_.record(point);
  }

  void tally(const Point& point) {
    ++counts_.timed;
    counts_.unsteady += !point.steady;
    for (const Candidate& candidate : point.candidates) {
      if (candidate.status != Status::Wrong) continue;
      ++counts_.wrong;
      log_warning("{}: {} disagrees with {}, and cannot win", point.problem.str(), candidate.kernel,
                  point.by_default().kernel);
    }
    log_debug("{}: {:.1f} us by default, {:.1f} us with {}", point.problem.str(), point.by_default().time(),
              point.best().time(), point.best().kernel);
  }

  void show_progress(const Walk& walk) {
    const double now = elapsed();
    if (now < shown_at_ + kProgressSeconds || counts_.timed == 0) return;
    shown_at_ = now;
    const int visited = counts_.timed + counts_.skipped;
    const double seconds_left = std::clamp(options_.budget_seconds - now, 0.0, now / visited * counts_.left);
    log_info("{} of {} points, about {:.0f} s left: {}", visited + counts_.resumed,
             visited + counts_.resumed + counts_.left, seconds_left, walk.title);
  }

  Backend& backend_;
  const SweepOptions& options_;
  CostModelSelector cost_model_;
  Timer timer_;
  std::map<std::string_view, std::vector<const KernelFamily*>> families_;
  SweepCounts counts_;
  Clock::time_point start_ = Clock::now();
  double shown_at_ = 0;
};

}  // namespace

SweepCounts sweep(Backend& backend, std::span<const Walk> walks, const SweepOptions& options) {
  return Sweep(backend, options).run(walks);
}

}  // namespace temper::tune
