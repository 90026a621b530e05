#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ops/sample_rule.h"
#include "text/tokenizer.h"

namespace temper {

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
};

// Tells the device how to draw a token. It has no state: a draw depends only on the options and the tokens before it,
// so a drafted token is judged exactly as it would have been drawn.
class Sampler {
 public:
  Sampler(SamplingOptions options, int64_t vocabulary);

  // The rule for the token that follows `history`. Its adjustments are appended to `adjustments`.
  SampleRule rule(std::span<const Token> history, std::vector<LogitAdjustment>& adjustments) const;

 private:
  SamplingOptions options_;
};

constexpr SampleRule kGreedyRule{.temperature = 0, .top_k = 0, .top_p = 1, .min_p = 0};

}  // namespace temper
