#include "tuner/cases/experts.h"

#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "ops/experts.h"

namespace temper {
namespace {

using Product = ExpertsSpec::Product;

// One pick's sum for one output, and how far rounding may move it.
struct Sum {
  double value = 0;
  double error = 0;
};

// [pick][output]. `x_error` bounds what each activation may be off by already.
std::vector<Sum> sums_of(const ReferenceMemory& memory, const Rounding& rounding, const ExpertMatrices& matrices,
                         const Value& picks, std::span<const double> x, std::span<const double> x_error = {}) {
  const std::span<const int32_t> experts = memory.records(picks);
  const int64_t inputs = matrices.inputs();
  const int64_t sharing = std::ssize(experts) * inputs / std::ssize(x);

  std::vector<std::vector<int64_t>> picks_of(matrices.count());
  std::vector<double> errors;
  for (int64_t pick = 0; pick < std::ssize(experts); ++pick) {
    picks_of[experts[pick]].push_back(pick);
    const double noise = rounding.product_noise(matrices.dtype(), x.subspan(pick / sharing * inputs, inputs));
    errors.push_back(kNoiseDeviations * noise +
                     (x_error.empty() ? 0 : root_mean_square(x_error.subspan(pick * inputs, inputs))));
  }
  std::vector<Sum> sums(experts.size() * matrices.outputs());
  for (int64_t expert = 0; expert < matrices.count(); ++expert) {
    for (int64_t output = 0; output < matrices.outputs() && !picks_of[expert].empty(); ++output) {
      const std::vector<double> weights = matrices.row(memory, expert, output);
      const double norm = std::sqrt(dot(weights, weights));
      for (const int64_t pick : picks_of[expert]) {
        sums[pick * matrices.outputs() + output] = {dot(weights, x.subspan(pick / sharing * inputs, inputs)),
                                                    errors[pick] * norm};
      }
    }
  }
  return sums;
}

struct Hidden {
  std::vector<double> values;
  std::vector<double> errors;
};

// SiLU's slope is under 1.1, and its size under its argument's.
Hidden hidden_of(const ExpertsUp& op, const ReferenceMemory& memory, const Rounding& rounding) {
  const std::vector<double> x = memory.all(op.x);
  const std::vector<Sum> gates = sums_of(memory, rounding, op.gate, op.picks, x);
  const std::vector<Sum> ups = sums_of(memory, rounding, op.up, op.picks, x);
  Hidden hidden;
  for (size_t i = 0; i < gates.size(); ++i) {
    const Sum gate = gates[i];
    const Sum up = ups[i];
    hidden.values.push_back(gate.value / (1 + std::exp(-gate.value)) * up.value);
    hidden.errors.push_back(1.1 * gate.error * (std::abs(up.value) + up.error) + Rounding::kArithmetic +
                            std::abs(gate.value) * (up.error + 6 * rounding.operand() * std::abs(up.value)));
  }
  return hidden;
}

// The picks' noises are independent. Each term may also be held in 16 bits before the terms are added.
std::vector<double> errors_of(const ExpertsDown& op, const ReferenceMemory& memory, const Rounding& rounding,
                              const Hidden& x) {
  const std::vector<Sum> terms = sums_of(memory, rounding, op.down, op.picks, x.values, x.errors);
  const std::vector<double> weights = memory.all(op.weights);
  const int64_t used = op.picks.columns();
  const int64_t outputs = op.down.outputs();
  std::vector<double> errors = memory.all(op.out);
  for (int64_t i = 0; i < std::ssize(errors); ++i) {
    double squares = 0;
    double magnitude = 2 * std::abs(errors[i]);
    for (int64_t pick = i / outputs * used; pick < (i / outputs + 1) * used; ++pick) {
      const Sum term = terms[pick * outputs + i % outputs];
      squares += std::pow(weights[pick] * term.error, 2);
      magnitude += std::abs(weights[pick] * term.value);
    }
    errors[i] = std::sqrt(squares) + rounding.operand() * magnitude + Rounding::kArithmetic;
  }
  return errors;
}

ExpertMatrices make_matrices(Workload& workload, const ExpertsSpec& spec, DType format, int64_t outputs,
                             int64_t inputs) {
  ExpertMatrices matrices;
  const int in_slab = spec.slab_each ? 1 : spec.experts;
  for (int first = 0; first < spec.experts; first += in_slab) {
    matrices.slabs.push_back(workload.random_weight(format, {in_slab, outputs, inputs}));
  }
  return matrices;
}

// What changes from row to row.
struct Rows {
  Value x;  // A matrix, whatever shape the operator gives it.
  Value picks;
  Value weights;
  Value residual;
};

Rows make_rows(Workload& workload, const ExpertsSpec& spec) {
  std::vector<int32_t> picks;
  std::vector<int32_t> order;
  for (int64_t row = 0; row < spec.rows; ++row) {
    if (row == 0 || !spec.crowded) order = workload.random().permutation(spec.experts);
    picks.insert(picks.end(), order.begin(), order.begin() + spec.used);
  }
  const int64_t columns = spec.product == Product::Down ? spec.used * spec.inputs : spec.outputs;
  Rows rows{.x = workload.random_input(DType::F32, {spec.rows, spec.product == Product::Up ? spec.inputs : columns}),
            .picks = workload.records(picks).reshaped({spec.rows, spec.used})};
  if (spec.product == Product::Up) return rows;
  rows.weights = workload.random_input(DType::F32, rows.picks.shape, 0.5F);
  if (spec.residual) rows.residual = workload.random_input(DType::F32, {spec.rows, spec.outputs});
  return rows;
}

Value add_up(Workload& workload, ExpertsUp op) {
  const Value out = workload.add_checked(op);
  workload.allow(out, [op](const ReferenceMemory& memory, const Rounding& rounding) {
    return hidden_of(op, memory, rounding).errors;
  });
  return out;
}

// Without matrices in `up`, the rows' x is the hidden layer itself.
Value add_down(Workload& workload, const Rows& rows, const ExpertsUp& up, const ExpertMatrices& down) {
  const bool chained = !up.up.slabs.empty();
  ExpertsDown op{
      .x = chained ? workload.add(up) : rows.x.reshaped({rows.picks.rows(), rows.picks.columns(), down.inputs()}),
      .picks = rows.picks,
      .weights = rows.weights,
      .down = down,
      .residual = rows.residual};
  const Value out = workload.add_checked(op);
  workload.allow(out, [=](const ReferenceMemory& memory, const Rounding& rounding) {
    return errors_of(op, memory, rounding, chained ? hidden_of(up, memory, rounding) : Hidden{memory.all(op.x)});
  });
  return out;
}

void record(Workload& workload, const ExpertsSpec& spec) {
  ExpertsUp up;
  ExpertMatrices down;
  if (spec.product != Product::Down) {
    const auto [outputs, inputs] =
        spec.product == Product::Up ? std::pair(spec.outputs, spec.inputs) : std::pair(spec.inputs, spec.outputs);
    up.gate = make_matrices(workload, spec, spec.gate_format.value_or(spec.format), outputs, inputs);
    up.up = make_matrices(workload, spec, spec.format, outputs, inputs);
  }
  if (spec.product != Product::Up) down = make_matrices(workload, spec, spec.format, spec.outputs, spec.inputs);
  const auto add = [&](const Rows& rows) {
    up.x = rows.x;
    up.picks = rows.picks;
    return spec.product == Product::Up ? add_up(workload, up) : add_down(workload, rows, up, down);
  };

  const Rows rows = make_rows(workload, spec);
  const Value whole = add(rows);
  if (!workload.wants_twins() || spec.rows == 1) return;
  const auto last = [&](const Value& all) { return all ? workload.copy_of_row(all, spec.rows - 1) : Value{}; };
  const Value part = add({last(rows.x), last(rows.picks), last(rows.weights), last(rows.residual)});
  workload.expect_twin({whole, (spec.rows - 1) * part.shape.elements(), part});
}

void add_checks(Cases& cases, Product product) {
  using enum DType;
  const auto add = [&](const ExpertsSpec& spec) { cases.push_back(make_case(spec)); };
  for (const DType format : weight_formats()) {
    const int64_t ragged = round_up<int64_t>(336, std::max(info(format).block_elements, kExpertSizeStep));
    add({product, RowKind::Decode, format, 5, 2, 3, 32, ragged});
    add({product, RowKind::Prompt, format, 21, 2, 3, 16, ragged});
  }
  for (const RowKind row_kind : kRowKinds) {
    for (const DType format : {F16, Q8_0, Q5_0, Q4_0, Q4_K, Q5_K, Q6_K, Q3_K}) {
      add({product, row_kind, format, 150, 2, 3, 272, 1280});
    }
    for (const int rows : {1, 2, 8, 9, 17, 33, 65, 129}) {
      add({.product = product,
           .row_kind = row_kind,
           .format = rows % 2 == 0 ? Q4_K : Q8_0,
           .rows = rows,
           .used = 2,
           .experts = 5,
           .outputs = 16,
           .inputs = 256,
           .residual = rows % 3 != 0,
           .slab_each = rows < 17,
           .crowded = true});
    }
    add({product, row_kind, Q4_K, 519, 8, 128, 32, 256});
    add({product, row_kind, Q8_0, 8192, 8, 16, 16, 32});
    add({product, row_kind, F16, 3, kMaxUsedExperts, kMaxExperts, 16, 16});
    add({product, row_kind, Q4_0, 7, 1, 1, 48, 64});
    add({product, row_kind, Q4_K, 2, 8, 9, 2304, 768});
    add({product, row_kind, Q5_0, 3, 6, 7, 64, 7168});
    if (product == Product::Up) {
      add({product, row_kind, Q4_K, 6, 2, 4, 32, 256, Q8_0});
      add({product, row_kind, F16, 70, 2, 3, 48, 64, IQ4_NL});
    } else {
      for (const int rows : {1, 4, 40}) add({Product::Both, row_kind, Q4_K, rows, 3, 4, 512, 256});
    }
  }
}

// Qwen3-30B-A3B. Copies of a case take turns so that caches stay cold, and one row reads only its own picks: it gets
// fewer experts to choose from, or the copies would take gigabytes.
void add_benchmarks(Cases& cases, Product product, DType format, int64_t outputs, int64_t inputs) {
  for (const auto& [row_kind, rows] : kStepWidths) {
    cases.push_back(make_case(ExpertsSpec{product, row_kind, format, rows, 8, rows == 1 ? 16 : 128, outputs, inputs}));
  }
}

}  // namespace

Case make_case(const ExpertsSpec& spec) {
  const int64_t products = std::max<int64_t>(spec.rows * spec.used, 4 * spec.experts);
  return {
      .op = spec.product == Product::Up ? ExpertsUp::kName : ExpertsDown::kName,
      .name = fmt::format("{} {}{}{}{}{}{} rows={} used={} experts={} outputs={} inputs={}", name_of(spec.row_kind),
                          spec.gate_format ? fmt::format("{}+", name_of(*spec.gate_format)) : "", name_of(spec.format),
                          flag(spec.product == Product::Both, "after-up"),
                          flag(spec.product != Product::Up && spec.residual, "residual"), flag(spec.slab_each, "slabs"),
                          flag(spec.crowded, "crowded"), spec.rows, spec.used, spec.experts, spec.outputs, spec.inputs),
      .row_kind = spec.row_kind,
      .record = [spec](Workload& workload) { record(workload, spec); },
      .quick = products * spec.outputs * spec.inputs <= 1'250'000};
}

void add_experts_up_checks(Cases& cases) { add_checks(cases, Product::Up); }
void add_experts_down_checks(Cases& cases) { add_checks(cases, Product::Down); }

void add_experts_up_benchmarks(Cases& cases) { add_benchmarks(cases, Product::Up, DType::Q4_K, 768, 2048); }

void add_experts_down_benchmarks(Cases& cases) {
  for (const DType format : {DType::Q4_K, DType::Q6_K}) add_benchmarks(cases, Product::Down, format, 2048, 768);
}

}  // namespace temper
