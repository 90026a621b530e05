#include "ops/route.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/activations.h"
#include "ops/reference_memory.h"

namespace temper {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

double rankable(double key) { return std::isnan(key) ? kLowest : key; }

std::vector<double> scores_of(Gating gating, std::span<const double> logits) {
  std::vector<double> scores(logits.size());
  if (gating == Gating::Sigmoid) {
    std::ranges::transform(logits, scores.begin(), sigmoid);
    return scores;
  }
  const double highest = std::ranges::max(logits, {}, rankable);
  std::ranges::transform(logits, scores.begin(), [&](double logit) { return std::exp(logit - highest); });
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= sum;
  return scores;
}

std::vector<int> indices(int count) {
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// The `count` candidates with the highest keys, the highest first.
std::vector<int> highest(std::vector<int> candidates, std::span<const double> keys, int count) {
  std::partial_sort(candidates.begin(), candidates.begin() + count, candidates.end(),
                    [&](int a, int b) { return keys[a] != keys[b] ? keys[a] > keys[b] : a < b; });
  candidates.resize(count);
  return candidates;
}

std::vector<int> eligible_experts(const RoutingRule& rule, std::span<const double> keys) {
  const auto experts = static_cast<int>(keys.size());
  if (rule.used_groups == rule.groups) return indices(experts);
  const int size = experts / rule.groups;
  std::vector<double> ranks(rule.groups);
  for (int64_t group = 0; group < rule.groups; ++group) {
    const std::span<const double> own = keys.subspan(group * size, size);
    for (const int best : highest(indices(size), own, rule.group_rank == GroupRank::Best ? 1 : 2)) {
      ranks[group] = rankable(ranks[group] + own[best]);
    }
  }
  std::vector<int> eligible;
  for (const int group : highest(indices(rule.groups), ranks, rule.used_groups)) {
    for (int i = 0; i < size; ++i) eligible.push_back(group * size + i);
  }
  return eligible;
}

}  // namespace

void RoutingRule::validate(int64_t experts) const {
  require(experts >= 1 && experts <= kMaxExperts, "route: there are {} experts; it accepts 1 to {}", experts,
          kMaxExperts);
  require(groups >= 1 && groups <= kMaxExpertGroups && experts % groups == 0,
          "route: {} experts cannot form {} groups; it accepts up to {} of one size", experts, groups,
          kMaxExpertGroups);
  require(used_groups >= 1 && used_groups <= groups, "route: cannot use {} of {} groups", used_groups, groups);
  require(used_groups == groups || group_rank == GroupRank::Best || experts / groups >= 2,
          "route: a group of one expert has no best two");
  const int64_t most = std::min<int64_t>(experts / groups * used_groups, kMaxUsedExperts);
  require(used >= 1 && used <= most, "route: cannot use {} experts a row; it accepts 1 to {}", used, most);
}

std::vector<RoutingRule::Pick> RoutingRule::pick(std::span<const double> logits, std::span<const double> bias) const {
  const std::vector<double> scores = scores_of(gating, logits);
  std::vector<double> keys(scores.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = rankable(scores[i] + (bias.empty() ? 0 : bias[i]));

  std::vector<Pick> picks;
  double sum = 0;
  for (const int expert : highest(eligible_experts(*this, keys), keys, used)) {
    picks.push_back({expert, scores[expert]});
    sum += scores[expert];
  }
  for (Pick& one : picks) one.weight *= normalize ? scale / (sum + 1e-20) : scale;
  return picks;
}

void Route::validate() const {
  Expect(kName, "x", x).dtype({DType::F32}).rank(2).contiguous();
  require(x.columns() % 4 == 0, "route: x has {} columns; it accepts multiples of 4", x.columns());
  Expect(kName, "router", router).dtype({DType::F32}).shape({router.rows(), x.columns()}).contiguous();
  if (bias) Expect(kName, "bias", bias).dtype({DType::F32}).shape({router.rows()});
  rule.validate(router.rows());
  Expect(kName, "picks", picks).dtype({DType::I32}).shape(out_shape()).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Route::operands() const { return {.reads = {x, router, bias}, .writes = {out, picks}}; }

Cost Route::cost() const {
  return {.bytes = static_cast<double>(x.bytes() + router.bytes() + picks.bytes() + out.bytes()),
          .flops = 2.0 * x.rows() * router.shape.elements()};
}

Problem Route::problem() const {
  return {.traits = "F32", .sizes = {{"rows", x.rows()}, {"experts", router.rows()}, {"width", x.columns()}}};
}

void Route::reference(ReferenceMemory& memory) const {
  const std::vector<double> matrix = memory.all(router);
  const std::vector<double> biases = memory.all(bias);
  std::vector<double> logits(router.rows());
  for (int64_t row = 0; row < x.rows(); ++row) {
    const std::vector<double> input = memory.row(x, row);
    for (size_t i = 0; i < logits.size(); ++i) {
      logits[i] = dot(std::span(matrix).subspan(i * input.size(), input.size()), input);
    }
    std::vector<double> experts;
    std::vector<double> weights;
    for (const auto& [expert, weight] : rule.pick(logits, biases)) {
      experts.push_back(expert);
      weights.push_back(weight);
    }
    memory.set_row(picks, row, experts);
    memory.set_row(out, row, weights);
  }
}

}  // namespace temper
