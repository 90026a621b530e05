#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/step.h"

namespace temper {

constexpr int kMaxDraft = kMaxSequenceDecodeRows - 1;

enum class Finish {
  NotYet,
  EndToken,
  StopString,
  Length,       // It has max_tokens.
  ContextFull,  // There is no room for another token.
  Cancelled,
  Failed,
};

// Of the tokens drafted for one sequence in one step. When fewer than `least` can be drafted, none is.
struct DraftBounds {
  int least = 0;
  int most = kMaxDraft;
};

// One prompt to continue, as the scheduler and the drafters see it.
struct Job {
  std::vector<Token> tokens;  // The prompt. Drawn tokens are appended.
  AdapterScales adapters;
  const Sampler* sampler = nullptr;
  const Sampler* draft_sampler = nullptr;  // Has the same noise, so that a good draft also draws the same.
  int64_t max_tokens = -1;                 // Negative for no limit.
  std::span<const Token> end_tokens;
  bool reuse_prefix = true;
  DraftBounds draft_bounds;
  Finish finish = Finish::NotYet;  // Its owner may set this at any time.

  // Set by the scheduler.
  std::optional<Sequence> sequence;
  int64_t prompt_length = 0;
  int64_t reused = -1;    // Tokens of the prompt that were already in the cache. Negative until it has run.
  Job* leader = nullptr;  // An earlier job whose first `shared` tokens it waits for.
  int64_t shared = 0;
  std::set<int64_t> checkpoints;  // Where a recurrent model's state is to be kept for other prompts.
  int64_t drafted = 0;
  int64_t accepted = 0;

  // Its part of the current step.
  int64_t rows = 0;
  int draft_room = 0;        // The most drafts that its limits and the free pages allow.
  std::vector<Token> draft;  // Empty, or its last token and then the drafts.

  int64_t cached() const { return sequence ? sequence->length() : 0; }
  int64_t pending() const { return std::ssize(tokens) - cached(); }
  bool in_prompt() const { return cached() < prompt_length; }
  std::span<const Token> prompt() const { return std::span(tokens).first(prompt_length); }
  std::span<const Token> generated() const { return std::span(tokens).subspan(prompt_length); }
  int drafts() const { return draft.empty() ? 0 : static_cast<int>(draft.size()) - 1; }
};

}  // namespace temper
