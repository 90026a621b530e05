#pragma once

// How many tokens to draft. It is fed timings and outcomes, and touches neither a device nor a clock.

#include <array>
#include <span>

#include "engine/speculation/drafter.h"

namespace temper {

// A time that is measured again and again. Compiling a plan or losing the processor only ever adds to it, so it is the
// least of its first samples, and then an average that no one sample moves far.
class RepeatedTime {
 public:
  void add(double seconds);
  bool settled() const { return samples_ >= kSettlingSamples; }
  double seconds() const { return seconds_; }  // 0 before the first sample.

 private:
  static constexpr int kSettlingSamples = 3;
  double seconds_ = 0;
  int samples_ = 0;
};

// The time of a step by its number of decode rows. What slows all steps alike, such as a growing cache, goes into one
// common factor, so that widths not tried lately stay comparable.
class StepCosts {
 public:
  using Table = std::array<double, kMaxRunDecodeRows + 1>;

  void add(int rows, double seconds);
  // Fills `table` from `rows` on, and returns the last width filled: twice the widest that has been measured, or
  // `rows` itself while that has not been. Guesses are hopeful, so that a width which might pay is tried.
  int estimate(int rows, Table& table) const;

 private:
  std::array<RepeatedTime, kMaxRunDecodeRows + 1> by_rows_;
  double factor_ = 1;
  int last_rows_ = 0;
};

// How often a draft was right, by how long a run of right tokens preceded it. Old outcomes fade.
class Acceptance {
 public:
  void add(int run, bool accepted, double memory);
  double rate(int run, double prior) const;

 private:
  struct Count {
    double tried = 0;
    double accepted = 0;
  };
  std::array<Count, 5> by_run_;  // 0, 1, 2 to 3, 4 to 7, and more.
};

// One job that may be drafted for.
struct Bid {
  Offer offer;  // Already cut to the job's room.
  int least = 0;
  int64_t horizon = 1;  // Tokens over which reading the backlog can pay.
  Acceptance* own = nullptr;
  int count = 0;  // The decision.
};

// Chooses the lengths that give the most expected tokens a second. When that is no draft at all, it still tries one
// now and then, as seldom as keeps the cost of trying to a fixed share of the time.
class DraftPolicy {
 public:
  // `work_share` is the drafter's work for a token, over the model's.
  explicit DraftPolicy(double work_share = 0) : work_share_(work_share) {}

  // `rows` is the step's decode rows without drafts. Returns whether it chose drafts that are expected to pay.
  bool choose(int rows, std::span<Bid> bids);

  void add_audition(const Audition& audition);
  void add_prompt_time(int64_t rows, double seconds);  // Of the model.

  // What a step showed, in this order.
  void add_draft_time(int longest, double seconds);
  void add_backlog_time(int64_t tokens, double seconds);
  void add_step_time(int rows, double seconds);
  void add_outcome(const Bid& bid, int drafted, int accepted);

 private:
  double chance(const Bid& bid, int place) const;
  double draft_seconds() const;
  double backlog_seconds(const Bid& bid) const;
  void probe(Bid& bid, double row_seconds);

  double work_share_;
  StepCosts steps_;
  double prompt_rows_ = 0;
  double prompt_seconds_ = 0;
  RepeatedTime draft_step_;
  double backlog_tokens_ = 0;
  double backlog_seconds_ = 0;
  Acceptance common_;

  double plain_step_ = 0;  // Seconds with no drafts, at the latest choice, and that for each row.
  double plain_token_ = 0;
  size_t doubtful_steps_ = 0;
  double seconds_since_draft_ = 0;
  double saved_seconds_ = 0;
  bool last_was_right_ = false;
  size_t probes_ = 0;
};

}  // namespace temper
