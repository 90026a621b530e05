#include "tuner/cliffs.h"

#include <algorithm>

#include "core/log.h"
#include "dispatch/registry.h"

namespace temper::tune {
namespace {

constexpr int kRemeasurements = 5;
constexpr double kSlowSeconds = 0.25;

// Each size that is too slow, with the fastest of those beyond it.
std::vector<Cliff> suspects(const std::vector<double>& times) {
  std::vector<Cliff> found;
  for (size_t i = 0; i + 1 < times.size(); ++i) {
    const size_t fastest = std::ranges::min_element(times.begin() + i + 1, times.end()) - times.begin();
    if (times[i] > kCliffRatio * times[fastest]) found.push_back({i, fastest});
  }
  return found;
}

}  // namespace

void find_cliffs(Profile& profile, const std::function<double(size_t)>& measure) {
  std::vector<double>& times = profile.microseconds;
  for (size_t i = times.size(); i < profile.sizes.size(); ++i) times.push_back(measure(i));
  profile.cliffs.clear();
  for (const Cliff& suspect : suspects(times)) {
    std::vector<std::pair<double, double>> pairs;
    for (int turn = 0; turn < kRemeasurements; ++turn) {
      const double smaller = measure(suspect.smaller);
      pairs.emplace_back(smaller, measure(suspect.larger));
    }
    std::ranges::sort(pairs, {}, [](const auto& pair) { return pair.first / pair.second; });
    const auto [smaller, larger] = pairs[pairs.size() / 2];
    times[suspect.smaller] = smaller;
    times[suspect.larger] = larger;
    if (smaller > kCliffRatio * larger) profile.cliffs.push_back(suspect);
  }
  // Suspects may share their larger problem, and a later pair may have found it slower.
  std::erase_if(profile.cliffs,
                [&](const Cliff& cliff) { return times[cliff.smaller] <= kCliffRatio * times[cliff.larger]; });
}

Profile profile_of(Timer& timer, const Walk& walk) {
  Profile profile{.walk = walk.title, .axis = walk.axis};
  std::vector<const Case*> sources;
  for (const auto& [size, source] : walk.stops) {
    try {
      if (timer.roofline(source).floor_seconds > kSlowSeconds) throw Unsupported("it is slow on this device");
      profile.microseconds.push_back(1e6 * timer.time_default(source).seconds);
      profile.sizes.push_back(size);
      sources.push_back(&source);
    } catch (const Unsupported& error) {
      log_info("skipped {}: {}", source.title(), error.what());
    } catch (const OutOfMemory& error) {
      log_info("skipped {}: {}", source.title(), error.what());
    }
  }
  find_cliffs(profile, [&](size_t i) { return 1e6 * timer.time_default(*sources[i]).seconds; });
  return profile;
}

}  // namespace temper::tune
