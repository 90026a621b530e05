#include "engine/speculation/speculator.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace temper {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int64_t kUsualReply = 512;  // Tokens that a job is expected to generate yet, unless its limit is nearer.

// Whether bytes or arithmetic bind is not known, and guesses are hopeful.
double work_share(const Cost& part, const Cost& whole) {
  return std::min(part.bytes / whole.bytes, part.flops / whole.flops);
}

}  // namespace

Speculator::Speculator(Drafter& drafter, const Cost& model_row_cost)
    : drafter_(drafter), policy_(work_share(drafter.row_cost(), model_row_cost)) {}

void Speculator::draft(std::span<Job* const> jobs) {
  collect_bids(jobs);
  choose();
  orders_.clear();
  for (size_t i = 0; i < bids_.size(); ++i) {
    if (bids_[i].count > 0) orders_.push_back({bidders_[i].job, bids_[i].count});
  }
  if (!orders_.empty()) run_orders();
}

// Nothing is spent on a mere hope before the drafter has had its audition.
void Speculator::choose() {
  if (!policy_.choose(decode_rows_, bids_) || !std::exchange(untried_, false)) return;
  policy_.add_audition(drafter_.audition(*bidders_.front().job));
  policy_.choose(decode_rows_, bids_);
}

void Speculator::collect_bids(std::span<Job* const> jobs) {
  bids_.clear();
  bidders_.clear();
  decode_rows_ = 0;
  prompt_rows_ = 0;
  ordinary_ = true;
  for (Job* job : jobs) {
    if (job->in_prompt()) prompt_rows_ += job->rows;
    if (!job->in_prompt()) decode_rows_ += static_cast<int>(job->rows);
    ordinary_ &= !job->in_prompt() && job->pending() == 1;
    if (job->draft_room == 0) continue;
    Offer offer = drafter_.offer(*job);
    offer.most = std::min(offer.most, job->draft_room);
    const int least = std::min(job->draft_bounds.least, kMaxDraft);
    if (offer.most < std::max(least, 1)) continue;
    const int64_t left = job->max_tokens < 0 ? kUsualReply : job->max_tokens - std::ssize(job->generated());
    bids_.push_back({.offer = offer, .least = least, .horizon = std::min(left, kUsualReply), .own = &records_[job]});
    bidders_.push_back({job, job->accepted});
  }
}

void Speculator::run_orders() {
  untried_ = false;
  const Clock::time_point start = Clock::now();
  const int64_t read = drafter_.catch_up(orders_);
  const Clock::time_point caught_up = Clock::now();

  for (const Order& order : orders_) order.job->draft.assign(1, order.job->tokens.back());
  drafter_.draft(orders_);
  int longest = 0;
  for (const Order& order : orders_) {
    longest = std::max(longest, order.job->drafts());
    if (order.job->drafts() < std::min(order.job->draft_bounds.least, kMaxDraft)) order.job->draft.clear();
  }
  if (longest > 0) policy_.add_draft_time(longest, Seconds(Clock::now() - caught_up).count());
  if (read > 0) policy_.add_backlog_time(read, Seconds(caught_up - start).count());
}

void Speculator::learn(std::span<Job* const> jobs, double seconds) {
  int rows = decode_rows_;
  for (const Job* job : jobs) rows += job->drafts();
  if (ordinary_) policy_.add_step_time(rows, seconds);
  if (prompt_rows_ > 0) policy_.add_prompt_time(prompt_rows_, seconds);
  for (size_t i = 0; i < bids_.size(); ++i) {
    const Job& job = *bidders_[i].job;
    if (job.drafts() == 0 || job.finish != Finish::NotYet) continue;
    policy_.add_outcome(bids_[i], job.drafts(), static_cast<int>(job.accepted - bidders_[i].accepted));
  }
}

void Speculator::forget(const Job& job) {
  records_.erase(&job);
  drafter_.forget(job);
}

}  // namespace temper
