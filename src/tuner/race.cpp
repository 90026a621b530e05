#include "tuner/race.h"

#include <algorithm>
#include <cmath>

namespace temper::tune {
namespace {

constexpr int kRounds = 5;
constexpr int kAnchorPeriod = 4;
constexpr size_t kMaxContenders = 8;
constexpr double kBehindLeader = 1.25;
constexpr double kBehindDefault = 1.05;
constexpr double kMaxDrift = 1.1;
constexpr int kTries = 3;
constexpr double kFirstPauseSeconds = 0.05;

class Heat {
 public:
  Heat(Track& track, std::vector<Candidate>& candidates) : track_(track), candidates_(candidates) {}

  void run() {
    std::vector<size_t> field;
    for (size_t i = 0; i < candidates_.size(); ++i) {
      candidates_[i].status = i == 0 ? Status::Checked : Status::Dropped;
      candidates_[i].microseconds.clear();
      if (i > 0) field.push_back(i);
    }
    sample(0);
    run_round(field);
    field = contenders(field);
    for (int round = 1; round < kRounds; ++round) {
      std::ranges::reverse(field);  // So that a trend favours nobody.
      run_round(field);
    }
  }

 private:
  void sample(size_t candidate) { candidates_[candidate].microseconds.push_back(track_.sample(candidate)); }

  void run_round(const std::vector<size_t>& field) {
    for (size_t turn = 0; turn < field.size(); ++turn) {
      if (turn > 0 && turn % kAnchorPeriod == 0) sample(0);
      sample(field[turn]);
    }
    sample(0);
  }

  // From the fastest down, so that a wrong candidate never sets the pace.
  std::vector<size_t> contenders(std::vector<size_t> field) {
    std::ranges::stable_sort(field, {}, [&](size_t i) { return candidates_[i].time(); });
    double cut = kBehindDefault * candidates_[0].time();
    std::vector<size_t> kept;
    for (const size_t i : field) {
      if (candidates_[i].time() > cut || kept.size() == kMaxContenders) break;
      candidates_[i].status = track_.agrees_with_default(i) ? Status::Checked : Status::Wrong;
      if (candidates_[i].status == Status::Wrong) continue;
      cut = std::min(cut, kBehindLeader * candidates_[i].time());
      kept.push_back(i);
    }
    return kept;
  }

  Track& track_;
  std::vector<Candidate>& candidates_;
};

// Halves are compared, not samples, so that one interruption is no drift.
bool drifted(std::span<const double> anchor) {
  const double change = median(anchor.last(anchor.size() / 2)) / median(anchor.first(anchor.size() / 2));
  return change > kMaxDrift || change < 1 / kMaxDrift;
}

// From the median absolute deviation, scaled to match a normal distribution's.
double relative_deviation(std::vector<double> samples) {
  const double middle = median(samples);
  for (double& sample : samples) sample = std::abs(sample / middle - 1);
  return 1.4826 * median(samples);
}

}  // namespace

void race(Track& track, Point& point) {
  point.steady = false;
  for (int attempt = 0; attempt < kTries && !point.steady; ++attempt) {
    if (attempt > 0) track.pause(kFirstPauseSeconds * std::pow(4, attempt - 1));
    Heat(track, point.candidates).run();
    point.steady = !drifted(point.by_default().microseconds);
  }
  point.noise = relative_deviation(point.by_default().microseconds);
}

}  // namespace temper::tune
