#pragma once

#include <span>
#include <vector>

#include "engine/job.h"
#include "engine/prefix_cache.h"

namespace temper {

// Decides what each step holds; it never touches a device. Jobs are served in order of arrival. When pages run out
// the prefix cache gives way first, and then the latest job, which later computes again what it lost: its generated
// tokens as decode rows once more.
//
//   scheduler.plan();  // Drafts may be added to the jobs that it returns.
//   scheduler.accept(engine.step(scheduler.entries()));
class Scheduler {
 public:
  struct Limits {
    int64_t context = 0;           // Tokens of one sequence.
    int64_t prompt_rows = 0;       // In one step. A quarter of it while any job decodes, which would wait for them.
    int64_t sequences = 1;         // Jobs that run at once.
    int64_t cached_sequences = 0;  // Kept for their prefixes.
  };

  Scheduler(PageAllocator& pages, const Limits& limits);

  // The job must stay in place until it is retired. Throws for a prompt that is empty or too long.
  void submit(Job& job);
  // Its sequence goes to the prefix cache. A job that has finished must be retired before the next plan().
  void retire(Job& job);

  // Sets each job's part of the next step, and returns those that are in it.
  std::span<Job* const> plan();
  std::span<const StepEntry> entries();
  // Takes what that step drew. Drafts are kept as far as they equal the draws, and the rest is rolled back.
  void accept(std::span<const Token> drawn);

  std::span<Job* const> jobs() const { return jobs_; }
  int64_t preemptions() const { return preemptions_; }
  int64_t pages_in_use() const;  // By jobs, as opposed to the prefix cache alone.

 private:
  void choose_leader(Job& job) const;
  void find_sequence(Job& job);
  int64_t next_stop(const Job& job) const;
  bool make_room(size_t job, int64_t pages);
  void share_prompt_rows();
  void offer_draft_room(int64_t promised_pages);
  void add_tokens(Job& job, std::span<const Token> drawn) const;

  PageAllocator& pages_;
  Limits limits_;
  PrefixCache cache_;
  std::vector<Job*> jobs_;     // The earliest first.
  std::vector<Job*> running_;  // In the current step.
  std::vector<StepEntry> entries_;
  int64_t preemptions_ = 0;
};

}  // namespace temper
