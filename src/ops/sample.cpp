#include "ops/sample.h"

#include <algorithm>
#include <cmath>
#include <limits>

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

}  // namespace

void Sample::validate() const {
  Expect(kName, "logits", logits).dtype({DType::F32}).rank(2).contiguous();
  require(logits.columns() > 0, "sample: the vocabulary is empty");
  Expect(kName, "rules", rules).dtype({DType::I32}).shape({logits.rows(), 8}).contiguous();
  Expect(kName, "adjustments", adjustments).dtype({DType::I32}).shape({adjustments.rows(), 3}).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape());
}

Operands Sample::operands() const { return {.reads = {logits, rules, adjustments}, .writes = {out}}; }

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
    std::ranges::replace_if(scores, [](double score) { return std::isnan(score); }, kBanned);
    tokens.push_back(draw(std::move(scores), rule));
  }
  memory.set_row(out, 0, tokens);
}

}  // namespace temper
