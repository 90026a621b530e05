#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/step.h"

namespace temper {

enum class Finish {
  NotYet,
  Stopped,      // By its on_token.
  Length,       // It has max_tokens.
  ContextFull,  // There is no room for another token.
  Cancelled,
};

// One prompt to continue. It and what it points to must stay in place until it has finished.
struct Job {
  Sequence* sequence = nullptr;  // Whatever it holds of the start of the prompt is reused.
  std::vector<Token> tokens;     // The prompt. Drawn tokens are appended.
  const Sampler* sampler = nullptr;
  int64_t max_tokens = -1;                                           // Negative for no limit.
  std::function<bool(Token)> on_token = [](Token) { return true; };  // Returns false to stop.

  // Set by the scheduler.
  int64_t prompt_length = 0;
  int64_t reused = 0;  // Tokens of the prompt that were already in the cache.
  Finish finish = Finish::NotYet;

  std::span<const Token> generated() const { return std::span(tokens).subspan(prompt_length); }
};

// Decides what each step holds; it never touches a device. Jobs are served in order of arrival, and when pages run
// out the latest gives up its cache and later computes it again, its generated tokens as decode rows once more.
//
//   while (!scheduler.idle()) scheduler.accept(engine.step(scheduler.next_step()));
class Scheduler {
 public:
  struct Limits {
    int64_t context = 0;      // Tokens of one sequence.
    int64_t prompt_rows = 0;  // In one step, so that a long prompt does not stall the others.
    int64_t sequences = 1;    // In one step.
  };

  Scheduler(const PageAllocator& pages, const Limits& limits) : pages_(pages), limits_(limits) {}

  void submit(Job& job);  // Throws for a prompt that is empty or too long.
  void cancel(Job& job);  // Not between next_step() and accept().
  bool idle() const { return jobs_.empty(); }

  std::span<const StepEntry> next_step();
  void accept(std::span<const Token> drawn);  // What that step returned.

 private:
  bool make_room(size_t job, int64_t promised_pages);
  Finish add_token(Job& job, Token token) const;

  const PageAllocator& pages_;
  Limits limits_;
  std::vector<Job*> jobs_;  // Unfinished, the earliest first.
  std::vector<StepEntry> entries_;
  std::vector<Job*> drawing_;  // The jobs of the entries that have an output.
};

}  // namespace temper
