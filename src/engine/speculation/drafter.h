#pragma once

#include <span>

#include "engine/job.h"

namespace temper {

// What a drafter could do for a job in this step.
struct Offer {
  int most = 0;         // Tokens.
  int matched = 0;      // How many of the latest tokens speak for the guess, where the drafter can tell.
  int64_t backlog = 0;  // Tokens that it must read first.
};

struct Order {
  Job* job;
  int count;
};

// How many of a text's tokens a drafter guessed from those before them.
struct Audition {
  int guesses = 0;
  int right = 0;
};

// Guesses the tokens that follow a job's. Its guesses decide only the speed: each is kept only if the model draws it.
class Drafter {
 public:
  virtual ~Drafter() = default;

  virtual int64_t vocabulary() const = 0;  // For the jobs' draft samplers.
  // Of one row, where that is a model's. It stands in for the times that have not been measured yet.
  virtual Cost row_cost() const { return {}; }
  // A cheap test, for a drafter whose first real draft is dear. It guesses the job's latest tokens.
  virtual Audition audition(const Job& /*job*/) { return {}; }
  // For a job whose only pending token is its last. It must be cheap: most steps end here when drafts do not pay.
  virtual Offer offer(const Job& job) = 0;
  // Reads the backlogs, or as much of them as suits one step. Returns how many tokens it read.
  virtual int64_t catch_up(std::span<const Order> /*orders*/) { return 0; }
  // Appends at most `count` guesses to each job's `draft`, which holds its last token.
  virtual void draft(std::span<const Order> orders) = 0;
  virtual void forget(const Job& /*job*/) {}  // It has finished.
};

}  // namespace temper
