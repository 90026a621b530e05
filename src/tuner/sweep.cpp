#include "tuner/sweep.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "core/log.h"
#include "dispatch/registry.h"
#include "tuner/device_track.h"
#include "tuner/timer.h"

namespace temper::tune {
namespace {

// By the least time that a problem can take. The dear ones wait until all others are done, and the slow ones would eat
// any budget.
constexpr double kDearSeconds = 0.0015;
constexpr double kSlowSeconds = 0.02;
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
    for (const Walk& walk : walks) {
      for (const Walk::Stop& stop : walk.stops) queue_.push_back({&walk, &stop});
    }
    for (; !queue_.empty() && elapsed() < options_.budget_seconds; queue_.pop_front()) {
      const Visit next = queue_.front();
      try {
        visit(next);
      } catch (const Unsupported& error) {
        skip(*next.stop, error.what());
      } catch (const OutOfMemory& error) {
        skip(*next.stop, error.what());
      }
      show_progress(*next.walk);
    }
    counts_.left = static_cast<int>(queue_.size());
    return counts_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Visit {
    const Walk* walk;
    const Walk::Stop* stop;
    bool put_off = false;
  };

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void skip(const Walk::Stop& stop, std::string_view reason) {
    ++counts_.skipped;
    log_debug("skipped {}: {}", stop.source.title(), reason);
  }

  Families families_of(const Case& source) {
    if (!families_.contains(source.op)) {
      FamilyProbe probe;
      try {
        backend_.compile(timer_.rotation(source).front(), probe);
      } catch (const Unsupported&) {
        if (probe.families.empty()) throw;
      }
      families_[source.op] = probe.families;
    }
    return families_[source.op];
  }

  void visit(const Visit& next) {
    const Walk& walk = *next.walk;
    const Walk::Stop& stop = *next.stop;
    const Families families = families_of(stop.source);
    Point point{.walk = walk.title, .axis = walk.axis, .size = stop.size};
    for (const KernelFamily* family : families) point.versions.emplace(family->name, family->version);
    if (std::ranges::any_of(options_.earlier, [&](const Point& old) {
          return old.size == point.size && old.walk == point.walk && old.versions == point.versions && old.steady;
        })) {
      ++counts_.resumed;
      return;
    }
    const double floor_seconds = timer_.roofline(stop.source).floor_seconds;
    if (floor_seconds > kSlowSeconds) return skip(stop, "it is slow on this device");
    if (floor_seconds > kDearSeconds && !next.put_off) return queue_.push_back({&walk, &stop, true});

    const std::vector<Plan> plans = timer_.rotation(stop.source, DeviceTrack::kSampleSeconds);
    const Op& op = plans.front().ops().back();
    std::vector<Choice> choices = candidates(op, families);
    if (choices.size() < 2) return skip(stop, "there is nothing to choose");
    const auto by_default = std::ranges::find(choices, cost_model_.select(op, families).value().choice);
    std::rotate(choices.begin(), by_default, by_default + 1);
    point.problem = Region::parse(describe(op));
    for (const Choice& choice : choices) point.candidates.push_back({.kernel = choice.str()});

    DeviceTrack track(backend_, plans, choices);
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
    const auto left = std::ssize(queue_) - 1;
    const double seconds_left = std::clamp(options_.budget_seconds - now, 0.0, now / visited * left);
    log_info("{} of {} points, about {:.0f} s left: {}", visited + counts_.resumed, visited + counts_.resumed + left,
             seconds_left, walk.title);
  }

  Backend& backend_;
  const SweepOptions& options_;
  CostModelSelector cost_model_;
  Timer timer_;
  std::map<std::string_view, std::vector<const KernelFamily*>> families_;
  std::deque<Visit> queue_;
  SweepCounts counts_;
  Clock::time_point start_ = Clock::now();
  double shown_at_ = 0;
};

}  // namespace

SweepCounts sweep(Backend& backend, std::span<const Walk> walks, const SweepOptions& options) {
  return Sweep(backend, options).run(walks);
}

}  // namespace temper::tune
