#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"
#include "text/detokenizer.h"

namespace temper {

// One finished completion.
struct Generation {
  std::string text;
  std::vector<Token> tokens;  // All that were drawn, so with the end token or the stop string.
  Finish finish = Finish::NotYet;
  std::string error;          // Why it failed.
  std::string stop_string;    // The one that ended it.
  int64_t reused_tokens = 0;  // Of the prompt: those found in the cache, and the rest.
  int64_t prompt_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  double prompt_seconds = 0;  // From leaving the queue to the first drawn token.
  double decode_seconds = 0;  // From there to the last.

  double prompt_tokens_per_second() const;
  double decode_tokens_per_second() const;
  // Calls visit(name, number) for each field of `timings`, by the name that llama.cpp's server gives it.
  template <class Visit>
  void visit_timings(Visit visit) const {
    visit("cache_n", reused_tokens);
    visit("prompt_n", prompt_tokens);
    visit("prompt_ms", prompt_seconds * 1e3);
    visit("prompt_per_second", prompt_tokens_per_second());
    visit("predicted_n", std::ssize(tokens));
    visit("predicted_ms", decode_seconds * 1e3);
    visit("predicted_per_second", decode_tokens_per_second());
    visit("draft_n", drafted_tokens);
    visit("draft_n_accepted", accepted_tokens);
  }
};

// The callbacks are optional, and run inside Generator::step. They may submit and cancel.
struct Request {
  std::vector<Token> prompt;
  SamplingOptions sampling;  // With the constraint, and the wish for log probabilities.
  int64_t max_tokens = -1;   // Negative for as many as the context holds.
  Detokenizer::Options text;
  bool ignore_eos = false;                  // Bans the tokens that end a reply.
  std::optional<AdapterScales> adapters;    // None for the engine's.
  std::optional<DraftBounds> draft_bounds;  // None for the generator's.
  bool reuse_prefix = true;
  int completions = 1;  // They share the prompt's pages. Each has the seed plus its number.

  // Adjusts one completion's options, inside submit().
  std::function<void(int completion, SamplingOptions&)> prepare;
  // Is told of every token, the end token too, and of the text that it makes final. The parts add up to the whole text.
  // If it throws, the completion fails.
  std::function<void(int completion, Token, std::string_view text)> on_token;
  // Is called once for each completion, however it ends. What it throws, step() throws.
  std::function<void(int completion, const Generation&)> on_finish;
};

using RequestId = int64_t;

struct GeneratorOptions {
  int64_t sequences = 1;         // Completions that run at once; the others wait.
  int64_t cached_sequences = 1;  // Kept for their prefixes, as long as their pages are not needed.
  DraftBounds draft_bounds;
  // Hands over a step's tokens while the next one runs. For a device that leaves the calling thread free.
  bool overlap = false;
};

struct GeneratorStatistics {
  // At this moment.
  int64_t running = 0;  // Completions.
  int64_t waiting = 0;
  int64_t pages_in_use = 0;
  int64_t cached_pages = 0;  // Held only by the prefix cache.
  int64_t free_pages = 0;

  // Since the start.
  int64_t steps = 0;
  int64_t preemptions = 0;
  double draft_seconds = 0;
  // Of the completions that have finished.
  int64_t reused_tokens = 0;
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  double prompt_seconds = 0;
  double decode_seconds = 0;
};

// Runs any number of requests on one engine, which may come and go between steps. Use it from one thread at a time.
// The engine, tokenizer and drafter must outlive it.
//
//   generator.submit(request);
//   while (!generator.idle()) generator.step();
class Generator {
 public:
  // With no tokenizer there is no text and no end token, and with no drafter no speculation.
  Generator(Engine& engine, const Tokenizer* tokenizer, Drafter* drafter, const GeneratorOptions& options);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;
  ~Generator();

  // Throws, and starts nothing, for a request that cannot be run.
  RequestId submit(Request request);
  // No step computes for it after this, and the next one calls its on_finish. An id that has finished is ignored.
  void cancel(RequestId id);
  // One batch on the device. If that throws, the completions in it fail, and the others go on.
  void step();
  bool idle() const { return completions_.empty(); }

  GeneratorStatistics statistics() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Completion;

  std::unique_ptr<Completion> start(const std::shared_ptr<const Request>& request, int number) const;
  void run_batch();
  void deliver_all();
  void deliver(Completion& completion) const;
  void finish_ended();
  void finish(Completion& completion);

  Engine& engine_;
  const Tokenizer* tokenizer_;
  GeneratorOptions options_;
  Scheduler scheduler_;
  std::optional<Speculator> speculator_;
  std::vector<std::unique_ptr<Completion>> completions_;
  RequestId next_id_ = 0;
  GeneratorStatistics totals_;
};

// Runs one request of one completion to its end, beside any others. Throws if it fails. Its on_finish is replaced.
// `interrupted` is asked after each step whether to cancel it.
Generation generate(Generator& generator, Request request, const std::function<bool()>& interrupted = {});

}  // namespace temper
