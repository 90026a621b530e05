#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "ops/sample_rule.h"
#include "text/tokenizer.h"

namespace temper {

// The model's own log probabilities at one position, before penalties, masks and filters.
struct Logprobs {
  float drawn = 0;
  std::span<const Token> top_tokens;  // The likeliest first.
  std::span<const float> top;
};

// The meanings and defaults are llama.cpp's.
struct SamplingOptions {
  float temperature = 0.8F;  // 0 or less takes the likeliest token.
  int top_k = 40;            // 0 or less keeps all.
  float top_p = 0.95F;
  float min_p = 0.05F;
  uint32_t seed = 0;
  int repeat_last_n = 64;  // How many latest tokens, the prompt's included, the penalties count. -1 for all.
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::map<Token, float> logit_bias;  // Minus infinity bans a token.

  // Gives the tokens that may follow a history, a bit each, or nothing to allow all. They must stay valid until it is
  // called again. Drafts may make a history that it would not have allowed, and then any answer will do.
  std::function<std::span<const uint32_t>(std::span<const Token> history)> allowed;
  // Is told of each draw, and of the drawn token's position. A later draw at one position replaces the earlier.
  std::function<void(int64_t position, const Logprobs&)> on_logprobs;
  int top_logprobs = 0;
};

// Tells the device how to draw a token. It has no state: a draw depends only on the options and the tokens before it,
// so a drafted token is judged exactly as it would have been drawn.
class Sampler {
 public:
  Sampler(SamplingOptions options, int64_t vocabulary);

  // The rule for the token that follows `history`. Its adjustments are appended to `adjustments`.
  SampleRule rule(std::span<const Token> history, std::vector<LogitAdjustment>& adjustments) const;
  // The mask that goes with that rule, which the caller places. Empty for none.
  std::span<const uint32_t> mask(std::span<const Token> history) const;
  // Hands on a row of the operator's results, if the rule asked for them.
  void report(int64_t position, const Token* top_tokens, const float* logprobs) const;

  bool wants_logprobs() const { return options_.on_logprobs != nullptr; }

 private:
  SamplingOptions options_;
};

constexpr SampleRule kGreedyRule{.temperature = 0, .top_k = 0, .top_p = 1, .min_p = 0};

}  // namespace temper
