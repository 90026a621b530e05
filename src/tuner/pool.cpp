#include "tuner/pool.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>

namespace temper::tune {
namespace {

constexpr double kLeastGain = 0.01;
constexpr double kErrorMultiple = 2;

using Points = std::vector<const Point*>;

// Some measured buckets, and their row if they have one.
struct Box {
  Region region;
  std::string kernel;  // Empty where the cost model stays in charge.
  int version = 0;
};

// Infinite if the kernel may not have these points' row.
double worst_regret(const Points& points, const std::string& kernel) {
  double worst = 0;
  bool gains = false;
  for (const Point* point : points) {
    const Candidate* candidate = point->find(kernel);
    if (!candidate || candidate->status != Status::Checked) return std::numeric_limits<double>::infinity();
    const double gain = point->by_default().time() / candidate->time() - 1;
    if (gain < 0) return std::numeric_limits<double>::infinity();
    const double error = point->noise / std::sqrt(candidate->microseconds.size());
    gains |= gain > std::max(kLeastGain, kErrorMultiple * error);
    worst = std::max(worst, candidate->time() / point->best().time() - 1);
  }
  return gains ? worst : std::numeric_limits<double>::infinity();
}

Box decide(const Region& bucket, const Points& points, Defaults defaults) {
  const Point& first = *points.front();
  std::pair<double, std::string> least{std::numeric_limits<double>::max(), ""};
  for (const Candidate& candidate : first.candidates) {
    least = std::min(least, {worst_regret(points, candidate.kernel), candidate.kernel});
  }
  std::string kernel = least.second;
  const auto same_default = [&](const Point* point) { return point->by_default().kernel == first.by_default().kernel; };
  if (kernel.empty() && defaults == Defaults::Keep && std::ranges::all_of(points, same_default)) {
    kernel = first.by_default().kernel;
  }
  return {bucket, kernel, kernel.empty() ? 0 : first.versions.at(NamedChoice::parse(kernel).family)};
}

bool same_kind(const Region& a, const Region& b) {
  return a.op == b.op && a.row_kind == b.row_kind && a.traits == b.traits &&
         std::ranges::equal(a.sizes, b.sizes, {}, &SizeRange::axis, &SizeRange::axis);
}

bool overlap(const Region& a, const Region& b) {
  return std::ranges::equal(a.sizes, b.sizes,
                            [](const SizeRange& x, const SizeRange& y) { return x.low <= y.high && y.low <= x.high; });
}

// The box that spans two with the same kernel, if `upper` follows `lower` on just one axis. A step axis is smooth, so
// the buckets between two that agree are taken too. On other axes they must touch.
std::optional<Region> span_of(const Box& lower, const Box& upper) {
  if (lower.kernel.empty() || lower.kernel != upper.kernel) return std::nullopt;
  Region both = lower.region;
  int differing = 0;
  for (size_t i = 0; i < both.sizes.size(); ++i) {
    SizeRange& range = both.sizes[i];
    const SizeRange& next = upper.region.sizes[i];
    if (range == next) continue;
    const bool follows = is_step_axis(range.axis) ? next.low > range.high : next.low == range.high + 1;
    if (!follows || ++differing > 1) return std::nullopt;
    range.high = next.high;
  }
  return both;
}

// Of boxes of one kind, in order.
bool merge_one_pair(std::vector<Box>& boxes) {
  for (auto lower = boxes.begin(); lower != boxes.end(); ++lower) {
    for (auto upper = lower + 1; upper != boxes.end(); ++upper) {
      const std::optional<Region> both = span_of(*lower, *upper);
      if (!both || std::ranges::count_if(boxes, [&](const Box& box) { return overlap(box.region, *both); }) > 2) {
        continue;
      }
      lower->region = *both;
      boxes.erase(upper);
      return true;
    }
  }
  return false;
}

TuningTable pool_family(const std::string& family, const std::map<Region, Points>& buckets, Defaults defaults) {
  std::vector<TuningTable::Row> rows;
  for (auto next = buckets.begin(); next != buckets.end();) {
    std::vector<Box> boxes;
    for (const Region& kind = next->first; next != buckets.end() && same_kind(next->first, kind); ++next) {
      boxes.push_back(decide(next->first, next->second, defaults));
    }
    while (merge_one_pair(boxes)) {
    }
    for (const Box& box : boxes) {
      if (!box.kernel.empty()) rows.push_back({box.region, NamedChoice::parse(box.kernel), box.version});
    }
  }
  return {family, std::move(rows)};
}

int threads_of(const Stamp& stamp) {
  const size_t mark = stamp.device.rfind(kThreadsMark);
  int threads = 0;
  if (mark != std::string::npos)
    std::from_chars(stamp.device.data() + mark + kThreadsMark.size(), stamp.device.data() + stamp.device.size(),
                    threads);
  return threads;
}

Score score(const Log& device, const TuningTable* table) {
  double log_share = 0;
  double log_gain = 0;
  double worst = 0;
  for (const Point& point : device.points) {
    const double time = chosen(table, point).time();
    log_share += std::log(point.best().time() / time);
    log_gain += std::log(point.by_default().time() / time);
    worst = std::max(worst, time / point.best().time() - 1);
  }
  const double count = std::max<double>(1, device.points.size());
  return {.share_of_best = std::exp(log_share / count), .worst_regret = worst, .gain = std::exp(log_gain / count)};
}

}  // namespace

std::vector<Log> usable_logs(std::span<const Log> logs, std::vector<std::string>& notes) {
  const auto key = [](const Log& log, const Point& point, const std::string& kernel) {
    return fmt::format("{} {} {}", log.stamp.family, point.problem.op, kernel);
  };
  std::map<std::string, int> newest;
  for (const Log& log : logs) {
    for (const Point& point : log.stamp.emulated ? std::span<const Point>() : log.points) {
      for (const auto& [kernel, version] : point.versions) {
        int& known = newest[key(log, point, kernel)];
        known = std::max(known, version);
      }
    }
  }

  struct Device {
    Log log;
    std::map<std::pair<std::string, int64_t>, const Point*> points;
    std::map<std::pair<std::string, std::string>, const Profile*> profiles;
  };
  std::map<std::pair<std::string, std::string>, Device> devices;
  for (const Log& log : logs) {
    if (log.stamp.emulated) {
      notes.push_back(fmt::format("{} is left out: it is no real device", log.stamp.device));
      continue;
    }
    Device& device = devices[{log.stamp.family, log.stamp.device}];
    device.log.stamp = log.stamp;
    for (const Profile& profile : log.profiles) device.profiles[{profile.walk, profile.axis}] = &profile;
    int outdated = 0;
    for (const Point& point : log.points) {
      const auto is_old = [&](const auto& entry) { return entry.second < newest[key(log, point, entry.first)]; };
      if (std::ranges::any_of(point.versions, is_old)) {
        ++outdated;
      } else if (point.steady) {
        device.points[{point.walk, point.size}] = &point;
      }
    }
    if (outdated > 0) {
      notes.push_back(
          fmt::format("{} points of {} are left out: a kernel has a newer version", outdated, log.stamp.device));
    }
  }

  std::vector<Log> usable;
  for (auto& [name, device] : devices) {
    const int threads = threads_of(device.log.stamp);
    for (const auto& [identity, point] : device.points) {
      Region& problem = device.log.points.emplace_back(*point).problem;
      if (threads > 0) problem.sizes.push_back({"threads", threads, threads});
    }
    for (const auto& [identity, profile] : device.profiles) device.log.profiles.push_back(*profile);
    usable.push_back(std::move(device.log));
  }
  return usable;
}

std::vector<TuningTable> pool(std::span<const Log> devices, Defaults defaults) {
  std::map<std::string, std::map<Region, Points>> families;
  for (const Log& device : devices) {
    for (const Point& point : device.points) {
      families[device.stamp.family][point.problem.whole_buckets()].push_back(&point);
    }
  }
  std::vector<TuningTable> tables;
  tables.reserve(families.size());
  for (const auto& [family, buckets] : families) tables.push_back(pool_family(family, buckets, defaults));
  return tables;
}

const Candidate& chosen(const TuningTable* table, const Point& point) {
  const Region& problem = point.problem;
  const auto* row = table ? table->find(problem.op, problem.row_kind, problem.largest_problem()) : nullptr;
  const Candidate* candidate = row ? point.find(row->choice.str()) : nullptr;
  return candidate && point.versions.at(row->choice.family) == row->version ? *candidate : point.by_default();
}

const TuningTable* table_of(std::span<const TuningTable> tables, std::string_view family) {
  const auto found = std::ranges::find(tables, family, &TuningTable::family);
  return found == tables.end() ? nullptr : &*found;
}

std::vector<Evaluation> evaluate(std::span<const Log> devices, std::span<const TuningTable> tables) {
  std::vector<Evaluation> evaluations;
  for (const Log& device : devices) {
    if (device.points.empty()) continue;
    Evaluation evaluation{.stamp = device.stamp,
                          .points = device.points.size(),
                          .untuned = score(device, nullptr),
                          .in_sample = score(device, table_of(tables, device.stamp.family))};
    std::vector<Log> others;
    for (const Log& other : devices) {
      if (&other != &device && other.stamp.family == device.stamp.family) others.push_back(other);
    }
    if (const auto pooled = pool(others); !pooled.empty()) evaluation.held_out = score(device, &pooled.front());
    evaluations.push_back(std::move(evaluation));
  }
  return evaluations;
}

}  // namespace temper::tune
