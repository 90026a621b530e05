#pragma once

#include <unordered_map>
#include <vector>

#include "engine/speculation/draft_policy.h"

namespace temper {

// Joins a drafter to the policy: it asks for drafts where they are expected to pay, and reports how they did.
class Speculator {
 public:
  Speculator(Drafter& drafter, const Cost& model_row_cost);

  int64_t vocabulary() const { return drafter_.vocabulary(); }
  // Fills the `draft` of some of a step's jobs.
  void draft(std::span<Job* const> jobs);
  // After that step, which took `seconds`, has been accepted.
  void learn(std::span<Job* const> jobs, double seconds);
  void forget(const Job& job);

 private:
  struct Bidder {
    Job* job;
    int64_t accepted;  // Before the step.
  };

  void collect_bids(std::span<Job* const> jobs);
  void choose();
  void run_orders();

  Drafter& drafter_;
  DraftPolicy policy_;
  std::unordered_map<const Job*, Acceptance> records_;
  bool untried_ = true;

  // Of the current step.
  int decode_rows_ = 0;  // Without drafts.
  int64_t prompt_rows_ = 0;
  bool ordinary_ = true;  // Every job decodes its last token, so the time says what such steps cost.
  std::vector<Bid> bids_;
  std::vector<Bidder> bidders_;
  std::vector<Order> orders_;
};

}  // namespace temper
