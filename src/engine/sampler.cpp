#include "engine/sampler.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/sample.h"

namespace temper {
namespace {

// Appends one adjustment for each distinct token of `recent`, in order of token.
void add_penalties(const SamplingOptions& options, std::span<const Token> recent, std::vector<LogitAdjustment>& list) {
  const auto first = std::ssize(list);
  for (const Token token : recent) list.push_back({.token = token});
  std::ranges::sort(list.begin() + first, list.end(), {}, &LogitAdjustment::token);
  auto kept = list.begin() + first;
  for (auto run = kept; run != list.end();) {
    const Token token = run->token;
    const auto run_end = std::ranges::upper_bound(run, list.end(), token, {}, &LogitAdjustment::token);
    const auto count = static_cast<float>(run_end - run);
    *kept++ = {token, options.repeat_penalty, -(count * options.frequency_penalty + options.presence_penalty)};
    run = run_end;
  }
  list.erase(kept, list.end());
}

// Merges the biases into the sorted adjustments from `first` on.
void add_biases(const std::map<Token, float>& biases, int64_t first, std::vector<LogitAdjustment>& list) {
  const auto penalised_end = std::ssize(list);
  int64_t next = first;
  for (const auto& [token, bias] : biases) {
    while (next < penalised_end && list[next].token < token) ++next;
    if (next < penalised_end && list[next].token == token) {
      list[next].bias += bias;
    } else {
      list.push_back({token, 1, bias});
    }
  }
  if (penalised_end > first) std::ranges::sort(list.begin() + first, list.end(), {}, &LogitAdjustment::token);
}

}  // namespace

Sampler::Sampler(SamplingOptions options, int64_t vocabulary) : options_(std::move(options)) {
  require(std::isfinite(options_.temperature), "the temperature must be finite");
  require(options_.top_p >= 0 && options_.top_p <= 1, "top-p is {}; it must be from 0 to 1", options_.top_p);
  require(options_.min_p >= 0 && options_.min_p <= 1, "min-p is {}; it must be from 0 to 1", options_.min_p);
  require(options_.repeat_penalty > 0, "the repeat penalty is {}; it must be positive", options_.repeat_penalty);
  require(std::isfinite(options_.repeat_penalty + options_.frequency_penalty + options_.presence_penalty),
          "the penalties must be finite");
  for (const auto& [token, bias] : options_.logit_bias) {
    require(token >= 0 && token < vocabulary, "a logit bias names token {}, but the vocabulary has {}", token,
            vocabulary);
    require(bias < INFINITY, "the logit bias of token {} is {}; it must be finite or minus infinity", token, bias);
  }
  require(options_.top_logprobs >= 0 && options_.top_logprobs <= std::min<int64_t>(kMaxTopTokens, vocabulary),
          "{} top log probabilities are asked for; the most is {}", options_.top_logprobs, kMaxTopTokens);
  options_.temperature = std::max(options_.temperature, 0.0F);
  if (options_.top_k < 0 || options_.top_k >= vocabulary) options_.top_k = 0;
  if (options_.top_p == 0) {  // Either way only the best token is left.
    options_.top_p = 1;
    options_.top_k = 1;
  }
  if (options_.repeat_penalty == 1 && options_.frequency_penalty == 0 && options_.presence_penalty == 0) {
    options_.repeat_last_n = 0;
  }
}

SampleRule Sampler::rule(std::span<const Token> history, std::vector<LogitAdjustment>& adjustments) const {
  const auto first = static_cast<int32_t>(adjustments.size());
  const size_t window = options_.repeat_last_n < 0 ? history.size() : options_.repeat_last_n;
  add_penalties(options_, history.last(std::min(window, history.size())), adjustments);
  add_biases(options_.logit_bias, first, adjustments);
  return {.temperature = options_.temperature,
          .top_k = options_.top_k,
          .top_p = options_.top_p,
          .min_p = options_.min_p,
          .seed = options_.seed,
          .position = static_cast<int32_t>(history.size()),
          .first_adjustment = first,
          .adjustment_count = static_cast<int32_t>(adjustments.size()) - first,
          .logprobs = wants_logprobs() ? 1 + options_.top_logprobs : 0};
}

std::span<const uint32_t> Sampler::mask(std::span<const Token> history) const {
  return options_.allowed ? options_.allowed(history) : std::span<const uint32_t>();
}

void Sampler::report(int64_t position, const Token* top_tokens, const float* logprobs) const {
  if (!wants_logprobs()) return;
  const size_t count = options_.top_logprobs;
  options_.on_logprobs(position,
                       {.drawn = logprobs[0], .top_tokens = {top_tokens, count}, .top = {logprobs + 1, count}});
}

}  // namespace temper
