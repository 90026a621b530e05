#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "engine/scheduler.h"

namespace temper {

struct GenerateOptions {
  SamplingOptions sampling;
  int64_t max_tokens = -1;  // Negative for as many as the context holds.
  std::vector<std::string> stop;
  bool ignore_eos = false;                    // Bans the tokens that end a reply.
  const std::atomic<bool>* cancel = nullptr;  // Looked at after each step.
};

struct Generation {
  std::string text;
  std::vector<Token> tokens;  // All that were drawn, so with the end token or the stop string.
  Finish finish = Finish::NotYet;
  int64_t reused_tokens = 0;  // Of the prompt: those found in the cache, and the rest.
  int64_t prompt_tokens = 0;
  double prompt_seconds = 0;  // Up to the first drawn token.
  double decode_seconds = 0;  // From there to the last.

  double prompt_tokens_per_second() const;
  double decode_tokens_per_second() const;
};

// Continues one prompt, reusing what `sequence` holds of it. `on_text` is given each part as soon as it is final.
Generation generate(Engine& engine, const Tokenizer& tokenizer, Sequence& sequence, std::vector<Token> prompt,
                    const GenerateOptions& options, const std::function<void(std::string_view)>& on_text);

}  // namespace temper
