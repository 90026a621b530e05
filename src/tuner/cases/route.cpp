#include <algorithm>
#include <cmath>
#include <limits>

#include "tuner/cases/experts.h"

namespace temper {
namespace {

using Rows = RouteSpec::Rows;

constexpr double kUnspecified = std::numeric_limits<double>::infinity();
constexpr int kShakes = 16;

// How far f32 may move a logit. The operands are of deviation 1 and 1 / sqrt(width); f16 would move it by 1e-3.
double logit_error(const Route& op) {
  return kNoiseDeviations * unit_roundoff(DType::F32) * std::sqrt(op.x.columns()) + 4 * Rounding::kArithmetic;
}

// Whether rounding could change a row's picks, or their order.
bool is_close_call(const Route& op, const ReferenceMemory& memory, std::span<const double> router,
                   std::span<const double> x) {
  std::vector<double> logits(op.router.rows());
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = dot(router.subspan(i * x.size(), x.size()), x);
  const std::vector<double> bias = memory.all(op.bias);
  const std::vector<RoutingRule::Pick> picks = op.rule.pick(logits, bias);
  Random random(1);
  for (int shake = 0; shake < kShakes; ++shake) {
    std::vector<double> shaken = logits;
    for (double& logit : shaken) logit += random.below(2) == 0 ? logit_error(op) : -logit_error(op);
    const auto expert = &RoutingRule::Pick::expert;
    if (!std::ranges::equal(picks, op.rule.pick(shaken, bias), {}, expert, expert)) return true;
  }
  return false;
}

// Of the weights if `relative` is not 0, and of the picks if it is. A row of zeros ties exactly.
Tolerance tolerance_of(const Route& op, const Value& x, bool exact, double relative) {
  return [=](const ReferenceMemory& memory, const Rounding& /*rounding*/) {
    const std::vector<double> router = memory.all(op.router);
    std::vector<double> tolerances = memory.all(op.out);
    for (int64_t row = 0; row < x.rows(); ++row) {
      const std::vector<double> input = memory.row(x, row);
      const bool close = !exact && dot(input, input) > 0 && is_close_call(op, memory, router, input);
      for (double& value : std::span(tolerances).subspan(row * op.rule.used, op.rule.used)) {
        value = close ? kUnspecified : relative == 0 ? 0 : relative * value;
      }
    }
    return tolerances;
  };
}

Value make_x(Workload& workload, const RouteSpec& spec) {
  const Shape shape{spec.rows, spec.width};
  if (spec.contents == Rows::Random) return workload.random_input(DType::F32, shape);
  std::vector<float> values = workload.random().bell(shape.elements());
  for (int64_t row = 0; row < spec.rows; ++row) {
    const std::span<float> own = std::span(values).subspan(row * spec.width, spec.width);
    if (spec.contents == Rows::Tied || row % 3 == 1) std::ranges::fill(own, 0.0F);
    if (spec.contents == Rows::Tied) {
      own[workload.random().below(spec.width)] = 1;
    } else if (row % 3 == 0) {
      own[workload.random().below(spec.width)] = std::numeric_limits<float>::quiet_NaN();
    }
  }
  return workload.input(DType::F32, shape, values);
}

Value make_router(Workload& workload, const RouteSpec& spec) {
  const Shape shape{spec.experts, spec.width};
  if (spec.contents != Rows::Tied) return workload.random_weight(DType::F32, shape);
  std::vector<float> values(shape.elements());
  for (float& value : values) value = static_cast<float>(workload.random().below(3));
  return workload.constant(values).reshaped(shape);
}

void record(Workload& workload, const RouteSpec& spec) {
  Route op{.router = make_router(workload, spec), .rule = spec.rule};
  if (spec.bias) op.bias = workload.constant(workload.random().bell(spec.experts, 0.1F));
  const Value gain = spec.after_norm ? workload.constant(workload.random().bell(spec.width)) : Value{};

  const auto route = [&](const Value& x) {
    Value seen = op.x = x;
    if (spec.after_norm) {
      // The tolerance cannot read scratch, so it gets a copy.
      Norm copy{.x = x, .gain = gain};
      seen = workload.add_checked(copy);
      workload.allow(seen, [seen](const ReferenceMemory&, const Rounding&) {
        return std::vector<double>(seen.shape.elements(), kUnspecified);
      });
      op.x = workload.add(Norm{.x = x, .gain = gain});
    }
    op.picks = workload.output(DType::I32, op.out_shape());
    workload.add_checked(op);
    const bool exact = spec.contents == Rows::Tied;
    workload.allow(op.picks, tolerance_of(op, seen, exact, 0));
    workload.allow(op.out, tolerance_of(op, seen, exact, 2 * logit_error(op)));
    return op;
  };

  const Value x = make_x(workload, spec);
  const Route whole = route(x);
  if (!workload.wants_twins() || spec.rows == 1) return;
  const Route part = route(workload.copy_of_row(x, spec.rows - 1));
  workload.expect_twin({whole.picks, (spec.rows - 1) * spec.rule.used, part.picks});
  workload.expect_twin({whole.out, (spec.rows - 1) * spec.rule.used, part.out});
}

constexpr RoutingRule kQwenRule{.used = 8, .normalize = true};
constexpr RoutingRule kDeepSeek2Rule{.used = 6, .groups = 8, .used_groups = 3, .scale = 16};
constexpr RoutingRule kDeepSeek3Rule{8, Gating::Sigmoid, 8, 4, GroupRank::BestTwo, true, 2.5F};

}  // namespace

Case make_case(const RouteSpec& spec) {
  const RoutingRule& rule = spec.rule;
  return {.op = Route::kName,
          .name = fmt::format("{} {}{}{}{}{}{}{} rows={} used={} experts={} width={}", name_of(spec.row_kind),
                              rule.gating == Gating::Softmax ? "softmax" : "sigmoid", flag(spec.bias, "bias"),
                              flag(rule.groups > 1, fmt::format("groups={}/{}", rule.used_groups, rule.groups)),
                              flag(rule.normalize, "normalized"), flag(spec.contents == Rows::Tied, "tied"),
                              flag(spec.contents == Rows::Hostile, "hostile"), flag(spec.after_norm, "after-norm"),
                              spec.rows, rule.used, spec.experts, spec.width),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = spec.rows * spec.experts * (spec.width + 256) <= 1'250'000};
}

void add_route_checks(Cases& cases) {
  const auto add = [&](const RouteSpec& spec) { cases.push_back(make_case(spec)); };
  for (const RowKind row_kind : kRowKinds) {
    for (const Rows contents : {Rows::Random, Rows::Tied, Rows::Hostile}) {
      add({row_kind, kQwenRule, 9, 128, 64, false, contents});
      add({row_kind, kDeepSeek2Rule, 12, 160, 36, false, contents});
      add({row_kind, kDeepSeek3Rule, 6, 256, 132, contents != Rows::Tied, contents});
      add({row_kind, {.used = 3, .gating = Gating::Sigmoid}, 35, 5, 16, false, contents});
    }
    add({row_kind, {.used = 1, .gating = Gating::Sigmoid}, 3, 1, 64});
    add({row_kind, {.used = 4}, 2, 4, 4, true});
    add({row_kind, {.used = kMaxUsedExperts, .groups = kMaxExpertGroups, .used_groups = 5}, 3, kMaxExperts, 32});
    add({row_kind, {.used = 10, .normalize = true}, 5, 512, 48});
    add({row_kind, kDeepSeek3Rule, 3, 256, 7168, true});
    add({row_kind, {.used = 6}, 519, 64, 260});
    add({row_kind, {.used = 2}, 65536, 3, 8});
    for (const int rows : {1, 3, 40}) {
      add({.row_kind = row_kind, .rule = kQwenRule, .rows = rows, .experts = 128, .width = 2048, .after_norm = true});
    }
  }
}

void add_route_benchmarks(Cases& cases) {
  for (const auto& [row_kind, rows] : kStepWidths) {
    cases.push_back(make_case(RouteSpec{row_kind, kQwenRule, rows, 128, 2048}));
  }
}

}  // namespace temper
