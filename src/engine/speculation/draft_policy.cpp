#include "engine/speculation/draft_policy.h"

#include <algorithm>
#include <bit>

namespace temper {
namespace {

constexpr double kFirstGuess = 0.75;    // The acceptance rate before anything is known.
constexpr double kPriorWeight = 4;      // How many outcomes a prior counts for.
constexpr double kOwnMemory = 0.95;     // What is left of a job's record after each outcome.
constexpr double kCommonMemory = 0.99;  // The same for that of all jobs, which is each job's prior.
constexpr double kLeastGain = 1.03;     // Less is within the error of the estimates.
constexpr double kSureGain = 1.2;       // Below it, a plain step is slipped in now and then, to compare with.
constexpr int kStepsBetweenPlain = 32;
// An audition has little context, and a text that the model did not write. A real draft may do this much better.
constexpr int kAuditionHandicap = 3;

// Shares of the time for drafts that are not expected to pay: in any case, and out of what earlier ones have saved.
constexpr double kProbeShare = 0.015;
constexpr double kEarnedProbeShare = 0.1;
constexpr double kMostSavedSteps = 32;

double toward(double average, double sample) {
  return average + 0.25 * (std::clamp(sample, average * 0.8, average * 1.2) - average);
}

size_t grade(int run) { return std::bit_width(static_cast<unsigned>(std::min(run, 8))); }

}  // namespace

void RepeatedTime::add(double seconds) {
  if (settled()) {
    seconds_ = toward(seconds_, seconds);
  } else {
    seconds_ = samples_++ == 0 ? seconds : std::min(seconds_, seconds);
  }
}

void StepCosts::add(int rows, double seconds) {
  if (rows > kMaxRunDecodeRows) return;
  RepeatedTime& timing = by_rows_[rows];
  if (timing.settled() && rows == last_rows_) {
    factor_ = toward(factor_, seconds / timing.seconds());
  } else {
    timing.add(seconds / factor_);
  }
  last_rows_ = rows;
}

int StepCosts::estimate(int rows, Table& table) const {
  table[rows] = factor_ * by_rows_[rows].seconds();
  if (!by_rows_[rows].settled()) return rows;
  const auto draw_line = [&](int from, int to, double slope) {
    for (int width = from + 1; width <= to; ++width) table[width] = table[from] + slope * (width - from);
  };
  int known = rows;
  for (int width = rows + 1; width <= kMaxRunDecodeRows; ++width) {
    if (!by_rows_[width].settled()) continue;
    draw_line(known, width, (factor_ * by_rows_[width].seconds() - table[known]) / (width - known));
    known = width;
  }
  const int widest = std::min(2 * known, kMaxRunDecodeRows);
  // A device that pads rows has steps in its costs, so the slope so far may be much too steep.
  const double slope = known == rows ? 0 : (table[known] - table[rows]) / (known - rows);
  draw_line(known, widest, std::clamp(slope, 0.0, 0.3 * table[known] / known));
  // No step is quicker for having more rows, whatever the noise says.
  for (int width = rows + 1; width <= widest; ++width) table[width] = std::max(table[width], table[rows]);
  return widest;
}

void Acceptance::add(int run, bool accepted, double memory) {
  Count& count = by_run_[grade(run)];
  count = {count.tried * memory + 1, count.accepted * memory + (accepted ? 1 : 0)};
}

double Acceptance::rate(int run, double prior) const {
  const Count& count = by_run_[grade(run)];
  return (count.accepted + kPriorWeight * prior) / (count.tried + kPriorWeight);
}

double DraftPolicy::chance(const Bid& bid, int place) const {
  const int run = bid.offer.matched + place;
  return bid.own->rate(run, common_.rate(run, kFirstGuess));
}

// Of one step of the drafter. Its first few may have compiled plans.
double DraftPolicy::draft_seconds() const {
  return draft_step_.settled() ? draft_step_.seconds() : work_share_ * plain_step_;
}

// Until the drafter has read any, its share of the model's time for prompts. A short prompt's rate is no guide to more.
double DraftPolicy::backlog_seconds(const Bid& bid) const {
  const auto tokens = static_cast<double>(bid.offer.backlog);
  if (tokens == 0) return 0;
  if (backlog_tokens_ == 0) return work_share_ * prompt_seconds_ * tokens / std::max(prompt_rows_, tokens);
  return draft_seconds() + tokens * backlog_seconds_ / backlog_tokens_;
}

// Adds one draft at a time, always the one most worth its time, and then goes back to where the speed was highest.
bool DraftPolicy::choose(int rows, std::span<Bid> bids) {
  const int plain_rows = rows;
  int longest = 0;
  for (Bid& bid : bids) {
    bid.count = bid.least;
    rows += bid.least;
    longest = std::max(longest, bid.least);
  }
  if (rows >= kMaxRunDecodeRows || bids.empty()) return false;
  StepCosts::Table table;
  const int widest = steps_.estimate(rows, table);
  if (widest == rows) return false;
  plain_step_ = table[rows];
  plain_token_ = table[rows] / rows;

  double tokens = plain_rows;
  std::array<double, kMaxRunDecodeRows> next;  // The chance that a bid's next draft is kept, with all before it.
  for (size_t i = 0; i < bids.size(); ++i) {
    next[i] = chance(bids[i], 0);
    for (int place = 1; place <= bids[i].least; ++place) {
      tokens += next[i];
      next[i] *= chance(bids[i], place);
    }
  }
  const double least_speed = tokens / (table[rows] + longest * draft_seconds());
  double best_speed = kLeastGain * least_speed;
  int best_width = rows;
  double backlogs = 0;                            // Seconds for each token that a sequence gains.
  std::array<Bid*, kMaxRunDecodeRows + 1> added;  // By the width that it made.
  // The sequences draft side by side, so only a draft that is longer than all others takes the drafter a step more.
  const double row_seconds = (table[widest] - table[rows]) / (widest - rows) + table[rows] / 1000;
  const double lengthening = row_seconds / (row_seconds + draft_seconds());
  const auto worth = [&](size_t i) { return bids[i].count == longest ? next[i] * lengthening : next[i]; };
  int width = rows;
  while (width < widest) {
    size_t pick = bids.size();
    for (size_t i = 0; i < bids.size(); ++i) {
      if (bids[i].count < bids[i].offer.most && (pick == bids.size() || worth(i) > worth(pick))) pick = i;
    }
    if (pick == bids.size()) break;
    Bid& bid = *(added[++width] = &bids[pick]);
    if (bid.count == 0) backlogs += backlog_seconds(bid) / static_cast<double>(bid.horizon);
    longest = std::max(longest, ++bid.count);
    tokens += next[pick];
    next[pick] *= chance(bid, bid.count);
    const double speed = tokens / (table[width] + longest * draft_seconds() + backlogs * tokens / plain_rows);
    if (speed > best_speed) {
      best_speed = speed;
      best_width = width;
    }
  }
  const bool compares = best_speed < kSureGain * least_speed && ++doubtful_steps_ % kStepsBetweenPlain == 0;
  for (; width > (compares ? rows : best_width); --width) --added[width]->count;
  if (best_width == plain_rows) probe(bids[probes_ % bids.size()], table[rows + 1] - table[rows]);
  return width > rows;
}

// However cheap a try looks, plain steps come between: they are what shows its cost.
void DraftPolicy::probe(Bid& bid, double row_seconds) {
  const double cost = std::max(backlog_seconds(bid) + draft_seconds() + row_seconds, plain_step_ / 10);
  const double share = cost <= saved_seconds_ ? kEarnedProbeShare : kProbeShare;
  if (cost > share * seconds_since_draft_ + (last_was_right_ ? plain_step_ : 0)) return;
  saved_seconds_ = std::max(saved_seconds_ - cost, 0.0);
  bid.count = 1;
  ++probes_;
}

// A good one leaves the first guess as it is.
void DraftPolicy::add_audition(const Audition& audition) {
  const int right = kAuditionHandicap * audition.right;
  if (right >= kFirstGuess * audition.guesses) return;
  for (int guess = 0; guess < audition.guesses; ++guess) common_.add(0, guess < right, 1);
}

void DraftPolicy::add_prompt_time(int64_t rows, double seconds) {
  prompt_rows_ += static_cast<double>(rows);
  prompt_seconds_ += seconds;
}

void DraftPolicy::add_backlog_time(int64_t tokens, double seconds) {
  backlog_tokens_ = 0.8 * backlog_tokens_ + static_cast<double>(tokens);
  backlog_seconds_ = 0.8 * backlog_seconds_ + std::max(seconds - draft_seconds(), 0.0);
}

void DraftPolicy::add_draft_time(int longest, double seconds) { draft_step_.add(seconds / longest); }

void DraftPolicy::add_step_time(int rows, double seconds) {
  steps_.add(rows, seconds);
  seconds_since_draft_ += seconds;
}

void DraftPolicy::add_outcome(const Bid& bid, int drafted, int accepted) {
  for (int place = 0; place < std::min(accepted + 1, drafted); ++place) {
    bid.own->add(bid.offer.matched + place, place < accepted, kOwnMemory);
    common_.add(bid.offer.matched + place, place < accepted, kCommonMemory);
  }
  saved_seconds_ = std::min(saved_seconds_ + accepted * plain_token_ / 2, kMostSavedSteps * plain_step_);
  last_was_right_ = accepted > 0;
  seconds_since_draft_ = 0;
}

}  // namespace temper
