#include "tuner/race.h"

#include <algorithm>
#include <cmath>

#include "core/median.h"

namespace temper::tune {
namespace {

constexpr int kMaxScreeningRounds = 3;
constexpr int kMinRounds = 4;
constexpr int kMaxRounds = 200;
constexpr double kWantedError = 0.006;  // Of a candidate's time.
constexpr double kHeatSeconds = 0.5;    // Past this, kMinRounds are enough.
constexpr int kAnchorPeriod = 4;
constexpr size_t kMaxContenders = 8;
constexpr double kHopeless = 1.5;  // Times the leader: more than noise explains.
constexpr double kBehindLeader = 1.25;
constexpr double kBehindDefault = 1.05;
constexpr double kMaxDrift = 1.1;
constexpr int kTries = 3;
constexpr double kFirstPauseSeconds = 0.05;

// From the median absolute deviation, scaled to match a normal distribution's.
double relative_deviation(std::vector<double> samples) {
  const double middle = median(samples);
  for (double& sample : samples) sample = std::abs(sample / middle - 1);
  return 1.4826 * median(samples);
}

class Heat {
 public:
  Heat(Track& track, std::vector<Candidate>& candidates)
      : track_(track), candidates_(candidates), deadline_(track.seconds_spent() + kHeatSeconds) {}

  void run() {
    std::vector<size_t> field;
    for (size_t i = 0; i < candidates_.size(); ++i) {
      candidates_[i].status = i == 0 ? Status::Checked : Status::Dropped;
      candidates_[i].microseconds.clear();
      if (i > 0) field.push_back(i);
    }
    sample(0);
    run_round(field);
    for (std::vector<size_t> hopeful = field; rounds_ < kMaxScreeningRounds && needs_more(2 * kWantedError);) {
      const double least = std::ranges::min(candidates_, {}, &Candidate::time).time();
      const double limit = std::max(kHopeless * least, kBehindDefault * candidates_[0].time());
      std::erase_if(hopeful, [&](size_t i) { return candidates_[i].time() > limit; });
      run_round(hopeful);
    }
    field = contenders(field);
    while (rounds_ < kMinRounds || (rounds_ < kMaxRounds && !field.empty() && needs_more(kWantedError)))
      run_round(field);
  }

 private:
  void sample(size_t candidate) { candidates_[candidate].microseconds.push_back(track_.sample(candidate)); }

  void run_round(std::vector<size_t>& field) {
    for (size_t turn = 0; turn < field.size(); ++turn) {
      if (turn > 0 && turn % kAnchorPeriod == 0) sample(0);
      sample(field[turn]);
    }
    sample(0);
    std::ranges::reverse(field);  // So that a trend favours nobody.
    ++rounds_;
  }

  bool needs_more(double wanted_error) const {
    return relative_deviation(candidates_[0].microseconds) / std::sqrt(rounds_) > wanted_error &&
           track_.seconds_spent() < deadline_;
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
  double deadline_;
  int rounds_ = 0;
};

// Halves are compared, not samples, so that one interruption is no drift.
bool drifted(std::span<const double> anchor) {
  const double change = median(anchor.last(anchor.size() / 2)) / median(anchor.first(anchor.size() / 2));
  return change > kMaxDrift || change < 1 / kMaxDrift;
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
