#include "ops/sample.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/math.h"
#include "tuner/cases/suites.h"

namespace temper {
namespace {

using Rule = SampleSpec::Rule;
using Logits = SampleSpec::Logits;

constexpr float kLogitDeviation = 3;
constexpr double kLogprobError = 2e-5;  // A few roundings of a float near -30.
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A filter is tried at a high temperature, where the last token kept is about as likely to be drawn as the first.
SampleRule make_rule(Rule rule, Random& random) {
  const auto pick = [&]<class T>(std::initializer_list<T> items) { return cyclic(items, random.below(60)); };
  SampleRule result{
      .temperature = 40, .top_p = 1, .seed = static_cast<uint32_t>(random.bits()), .position = random.below(1 << 17)};
  const auto is = [&](Rule one) { return rule == one || (rule == Rule::Mixed && random.below(2) == 0); };
  if (is(Rule::Temperature)) result.temperature = pick({0.05F, 0.7F, 1.0F, 2.0F});
  if (is(Rule::TopK)) result.top_k = pick({1, 2, 3, 40, 1500, 1 << 30});
  if (is(Rule::TopP)) result.top_p = pick({0.0F, 0.11F, 0.43F, 0.91F, 0.99F});
  if (is(Rule::MinP)) result.min_p = pick({0.001F, 0.05F, 0.4F, 0.9F});
  if (rule == Rule::Greedy || (rule == Rule::Mixed && random.below(6) == 0)) result.temperature = 0;
  if (rule == Rule::Chat) result = {0.8F, 40, 0.95F, 0.05F, result.seed, result.position};  // llama.cpp's defaults.
  return result;
}

// Hostile rows are in turn mostly banned, strewn with NaN, far below zero, and banned but for the last token.
void spoil(std::span<float> logits, int64_t row, Random& random) {
  for (float& logit : logits.first(logits.size() - 1)) {
    if (row % 4 == 0 && random.below(8) > 0) logit = -kInfinity;
    if (row % 4 == 1 && random.below(3) == 0) logit = std::nanf("");
    if (row % 4 == 3) logit = -kInfinity;
  }
  if (row % 4 == 2) std::ranges::for_each(logits, [](float& logit) { logit -= 200; });
}

std::vector<float> make_logits(const SampleSpec& spec, Random& random) {
  std::vector<float> logits = random.bell(spec.rows * spec.vocabulary, kLogitDeviation);
  if (spec.logits == Logits::Tied) std::ranges::for_each(logits, [](float& logit) { logit = std::round(logit / 2); });
  for (int64_t row = 0; spec.logits == Logits::Hostile && row < spec.rows; ++row) {
    spoil(std::span(logits).subspan(row * spec.vocabulary, spec.vocabulary), row, random);
  }
  return logits;
}

// Penalises or bans the best token, so that the adjustments decide the result, and others at random.
void append_adjustments(std::span<const float> logits, Random& random, std::vector<LogitAdjustment>& adjustments) {
  const int64_t best = std::ranges::max_element(logits) - logits.begin();
  const int64_t odds = std::max<int64_t>(3, std::ssize(logits) / (1 + random.below(700)));
  for (int32_t token = 0; token + 1 < std::ssize(logits); ++token) {
    if (token != best && random.below(odds) > 0) continue;
    adjustments.push_back({.token = token,
                           .penalty = random.between(0.8F, 2),
                           .bias = random.below(4) == 0 ? -kInfinity : random.between(-3, 3)});
  }
}

// Masks are in turn dense, sparse, and shorter than the vocabulary. Each allows its last token.
void append_mask(int64_t vocabulary, int64_t row, Random& random, std::vector<uint32_t>& masks) {
  const int64_t tokens = row % 3 == 2 ? ceil_div(vocabulary, 2) : vocabulary;
  for (int64_t first = 0; first < tokens; first += 32) {
    const auto bits = static_cast<uint32_t>(random.bits());
    masks.push_back(row % 3 == 1 ? (random.below(40) == 0 ? bits : 0) : (random.below(2) == 0 ? bits : ~0U));
  }
  masks.back() |= 1U << (tokens - 1) % 32;
}

// Leaves unspecified what a rule does not ask for. `skipped` columns of the log probabilities are not in `output`.
Tolerance tolerance_of(const Value& output, const std::vector<SampleRule>& rules, int skipped, double tolerance) {
  return [=](const ReferenceMemory& /*memory*/, const Rounding& /*rounding*/) {
    std::vector<double> tolerances(output.shape.elements(), kInfinity);
    for (int64_t row = 0; row < output.rows(); ++row) {
      std::fill_n(tolerances.begin() + row * output.columns(), std::max(rules[row].logprobs - skipped, 0), tolerance);
    }
    return tolerances;
  };
}

void record(Workload& workload, const SampleSpec& spec) {
  Random& random = workload.random();
  const Shape shape{spec.rows, spec.vocabulary};
  const std::vector<float> logits = workload.is_timed() ? std::vector<float>{} : make_logits(spec, random);
  std::vector<SampleRule> rules;
  std::vector<LogitAdjustment> adjustments = {{.penalty = 1, .bias = 1e9F}};  // No row's.
  std::vector<uint32_t> masks = {0};
  for (int64_t row = 0; row < spec.rows; ++row) {
    SampleRule& rule = rules.emplace_back(make_rule(spec.rule, random));
    if (spec.adjusted && row % 4 != 3) {
      const int top_tokens = cyclic(std::array{kMaxTopTokens, 0, 1, 5, kMaxTopTokens}, row);
      rule.logprobs = 1 + static_cast<int32_t>(std::min<int64_t>(top_tokens, spec.vocabulary));
    }
    if (spec.adjusted && row % 2 == 0) {
      rule.first_mask_word = static_cast<int32_t>(masks.size());
      append_mask(spec.vocabulary, row, random, masks);
      rule.mask_words = static_cast<int32_t>(masks.size()) - rule.first_mask_word;
    }
    if (!spec.adjusted || row % 5 == 4) continue;
    rule.first_adjustment = static_cast<int32_t>(adjustments.size());
    append_adjustments(std::span(logits).subspan(row * spec.vocabulary, spec.vocabulary), random, adjustments);
    rule.adjustment_count = static_cast<int32_t>(adjustments.size()) - rule.first_adjustment;
  }
  Sample op{.logits = workload.is_timed() ? workload.random_input(DType::F32, shape, kLogitDeviation)
                                          : workload.input(DType::F32, shape, logits),
            .rules = workload.records(rules),
            .adjustments = workload.records(adjustments),
            .masks = workload.records(masks),
            .top_tokens = workload.output(DType::I32, {spec.rows, kMaxTopTokens}),
            .logprobs = workload.output(DType::F32, {spec.rows, 1 + kMaxTopTokens})};
  workload.add_checked(op);
  workload.allow(op.top_tokens, tolerance_of(op.top_tokens, rules, 1, 0));
  workload.allow(op.logprobs, tolerance_of(op.logprobs, rules, 0, kLogprobError));
}

}  // namespace

Case make_case(const SampleSpec& spec) {
  constexpr std::array kRuleNames = {"greedy", "temperature", "top-k", "top-p", "min-p", "chat", "mixed"};
  return {
      .op = Sample::kName,
      .name = fmt::format("{}{}{}{} rows={} vocabulary={}", kRuleNames.at(static_cast<size_t>(spec.rule)),
                          flag(spec.logits == Logits::Tied, "tied"), flag(spec.logits == Logits::Hostile, "hostile"),
                          flag(spec.adjusted, "adjusted"), spec.rows, spec.vocabulary),
      .row_kind = RowKind::Decode,
      .record = [spec](Workload& workload) { record(workload, spec); },
      .quick = spec.rows * spec.vocabulary < 1 << 15};
}

void add_sample_checks(Cases& cases) {
  const auto add = [&](const SampleSpec& spec) { cases.push_back(make_case(spec)); };
  using enum SampleSpec::Rule;
  for (const Rule rule : {Greedy, Temperature, TopK, TopP, MinP, Chat, Mixed}) {
    for (const int vocabulary : {1, 33, 1000}) add({rule, 24, vocabulary});
    add({rule, 1, 5003});
    add({rule, 24, 300, Logits::Tied});
    add({rule, 24, 300, Logits::Hostile});
    add({rule, 24, 301, Logits::Random, true});
    add({rule, 9, 49152, Logits::Tied});
    add({rule, 5, 151936, Logits::Random, true});
  }
  add({Mixed, 24, 7, Logits::Tied, true});
  add({Mixed, 12, 5003, Logits::Tied, true});
  add({Mixed, 200, 2049, Logits::Hostile, true});
  add({Mixed, 3, 262147, Logits::Hostile});
  add({Greedy, 65536, 8});
}

void add_sample_benchmarks(Cases& cases) {
  for (const ReferenceModel& model : kReferenceModels) {
    for (const Rule rule : {Rule::Greedy, Rule::Chat, Rule::TopP}) {
      for (const int rows : {1, 8, 32}) cases.push_back(make_case(SampleSpec{rule, rows, model.vocabulary}));
    }
  }
}

}  // namespace temper
