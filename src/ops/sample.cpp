#include "ops/sample.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/reference_memory.h"

namespace temper {
namespace {

constexpr double kBanned = -std::numeric_limits<double>::infinity();

// The lowest logit that the rule's filters keep.
double threshold(std::vector<double> logits, const SampleRule& rule) {
  std::ranges::sort(logits, std::greater{});
  const double best = logits.front();
  double lowest = rule.top_k > 0 && rule.top_k < std::ssize(logits) ? logits[rule.top_k - 1] : kBanned;
  if (rule.top_p < 1) {
    std::erase_if(logits, [&](double logit) { return logit < lowest; });
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - best);
    double reached = 0;
    for (const double logit : logits) {
      lowest = logit;
      reached += std::exp(logit - best);
      if (reached >= rule.top_p * total) break;
    }
  }
  return rule.min_p > 0 ? std::max(lowest, best + std::log(std::min<double>(rule.min_p, 1))) : lowest;
}

int32_t draw(std::vector<double> logits, const SampleRule& rule) {
  if (rule.temperature > 0 && std::isfinite(std::ranges::max(logits))) {
    const double lowest = threshold(logits, rule);
    for (int32_t token = 0; token < std::ssize(logits); ++token) {
      double& logit = logits[token];
      logit = logit < lowest ? kBanned : logit / rule.temperature + gumbel_noise(rule.seed, rule.position, token);
    }
  }
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

std::vector<double> without_nan(std::vector<double> logits) {
  std::ranges::replace_if(logits, [](double logit) { return std::isnan(logit); }, kBanned);
  return logits;
}

void report_logprobs(const Sample& op, ReferenceMemory& memory, int64_t row, int32_t drawn, int count) {
  const std::vector<double> logits = without_nan(memory.row(op.logits, row));
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int32_t token) { return logits[token]; });
  const double best = logits[order.front()];
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - best);

  std::vector<double> top_tokens = memory.row(op.top_tokens, row);
  std::vector<double> logprobs = memory.row(op.logprobs, row);
  for (int i = 0; i < count; ++i) {
    const int32_t token = i == 0 ? drawn : order.at(i - 1);
    if (i > 0) top_tokens[i - 1] = token;
    logprobs[i] = logits[token] - best - std::log(total);
  }
  memory.set_row(op.top_tokens, row, top_tokens);
  memory.set_row(op.logprobs, row, logprobs);
}

}  // namespace

void Sample::validate() const {
  Expect(kName, "logits", logits).dtype({DType::F32}).rank(2).contiguous();
  require(logits.columns() > 0, "sample: the vocabulary is empty");
  Expect(kName, "rules", rules).dtype({DType::I32}).shape({logits.rows(), sizeof(SampleRule) / 4}).contiguous();
  Expect(kName, "adjustments", adjustments).dtype({DType::I32}).shape({adjustments.rows(), 3}).contiguous();
  Expect(kName, "masks", masks).dtype({DType::I32}).rank(1);
  Expect(kName, "top_tokens", top_tokens).dtype({DType::I32}).shape({logits.rows(), kMaxTopTokens}).contiguous();
  Expect(kName, "logprobs", logprobs).dtype({DType::F32}).shape({logits.rows(), 1 + kMaxTopTokens}).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape());
}

Operands Sample::operands() const {
  return {.reads = {logits, rules, adjustments, masks}, .writes = {top_tokens, logprobs, out}};
}

Cost Sample::cost() const { return {.bytes = static_cast<double>(logits.bytes() + rules.bytes() + out.bytes())}; }

Problem Sample::problem() const { return {.sizes = {{"rows", logits.rows()}, {"vocabulary", logits.columns()}}}; }

void Sample::reference(ReferenceMemory& memory) const {
  std::vector<double> tokens;
  for (int64_t row = 0; row < logits.rows(); ++row) {
    const SampleRule& rule = memory.records<SampleRule>(rules)[row];
    std::vector<double> scores = memory.row(logits, row);
    for (int32_t i = 0; i < rule.adjustment_count; ++i) {
      const LogitAdjustment& adjustment = memory.records<LogitAdjustment>(adjustments)[rule.first_adjustment + i];
      double& score = scores.at(adjustment.token);
      score = adjusted(static_cast<float>(score), adjustment);
    }
    const auto mask = memory.records<uint32_t>(masks).subspan(rule.first_mask_word, rule.mask_words);
    for (int32_t token = 0; !mask.empty() && token < std::ssize(scores); ++token) {
      if (token / 32 >= rule.mask_words || !has_bit(mask[token / 32], token)) scores[token] = kBanned;
    }
    const int32_t drawn = draw(without_nan(std::move(scores)), rule);
    tokens.push_back(drawn);
    if (rule.logprobs > 0) report_logprobs(*this, memory, row, drawn, rule.logprobs);
  }
  memory.set_row(out, 0, tokens);
}

}  // namespace temper
