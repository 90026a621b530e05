#include <cmath>

#include "tuner/cases/suites.h"

namespace temper {
namespace {

// The sums are f32, so the result is too. Subtracting a large mean costs the digits that the mean takes.
Tolerance tolerance_of(const Norm& op, const NormSpec& spec) {
  const double cancellation = spec.kind == NormKind::Layer ? 1 + std::abs(spec.mean) / spec.deviation : 1;
  return [=](const ReferenceMemory& memory, const Rounding&) {
    std::vector<double> tolerances = memory.all(op.out);
    for (double& value : tolerances) value = 4 * Rounding::kArithmetic * (std::abs(value) + cancellation);
    return tolerances;
  };
}

Value make_x(Workload& workload, const NormSpec& spec) {
  const Shape shape{spec.rows, spec.skipped_columns + spec.width};
  if (workload.is_timed()) return workload.random_input(DType::F32, shape);
  std::vector<float> values = workload.random().bell(shape.elements(), spec.deviation);
  for (float& value : values) value += spec.mean;
  if (spec.rows > 2) std::fill_n(values.begin() + shape.columns(), shape.columns(), 0.0F);
  return workload.input(DType::F32, shape, values);
}

void record(Workload& workload, const NormSpec& spec) {
  const Value wide = make_x(workload, spec);
  Norm op{.x = wide.slice_columns(spec.skipped_columns, spec.width),
          .gain = workload.constant(workload.random().bell(spec.width)),
          .bias = spec.bias ? workload.constant(workload.random().bell(spec.width)) : Value{},
          .epsilon = 1e-5F,
          .kind = spec.kind};
  const Value whole = workload.add_checked(op);
  workload.allow(whole, tolerance_of(op, spec));
  if (!workload.wants_twins() || spec.rows == 1) return;

  op.x = workload.copy_of_row(wide, spec.rows - 1).slice_columns(spec.skipped_columns, spec.width);
  workload.expect_twin({whole, (spec.rows - 1) * spec.width, workload.add_checked(op)});
  workload.allow(op.out, tolerance_of(op, spec));
}

}  // namespace

Case make_case(const NormSpec& spec) {
  return {
      .op = Norm::kName,
      .name = fmt::format(
          "{} {}{}{}{} rows={} width={}", name_of(spec.row_kind), spec.kind == NormKind::Rms ? "rms" : "layer",
          flag(spec.bias, "bias"), flag(spec.skipped_columns > 0, "strided"),
          flag(spec.deviation != 1 || spec.mean != 0, fmt::format("mean={} deviation={}", spec.mean, spec.deviation)),
          spec.rows, spec.width),
      .row_kind = spec.row_kind,
      .record = [spec](Workload& workload) { record(workload, spec); },
      .quick = spec.rows * spec.width < 1 << 17};
}

void add_norm_checks(Cases& cases) {
  const auto add = [&](const NormSpec& spec) { cases.push_back(make_case(spec)); };
  size_t turn = 0;
  for (const NormKind kind : {NormKind::Rms, NormKind::Layer}) {
    for (const int width : {1, 7, 32, 100, 128, 576, 1023, 1024, 2880, 4096, 5120, 8193, 16384}) {
      for (const RowKind row_kind : kRowKinds) {
        add({.row_kind = row_kind,
             .kind = kind,
             .rows = cyclic(std::array{3, 1, 5, 17, 2}, turn),
             .width = width,
             .bias = turn % 3 == 1,
             .skipped_columns = cyclic(std::array{0, 0, 0, 64, 0, 0, 3}, turn)});
        ++turn;
      }
    }
    add({.kind = kind, .rows = 2, .width = 768, .deviation = 1e-3F});  // Epsilon matters.
    add({.kind = kind, .rows = 2, .width = 768, .deviation = 1e5F});   // Past f16.
    add({.kind = kind, .rows = 2, .width = 768, .mean = 300});         // The mean of squares loses the variance.
    add({.row_kind = RowKind::Decode, .kind = kind, .rows = 300, .width = 4096});
  }
  for (const int rows : {65535, 65536}) add({.rows = rows, .width = 32});
}

void add_norm_benchmarks(Cases& cases) {
  for (const ReferenceModel& model : kReferenceModels) {
    for (const auto& [row_kind, rows] : kStepWidths) {
      cases.push_back(make_case(NormSpec{.row_kind = row_kind, .rows = rows, .width = model.width}));
    }
  }
}

}  // namespace temper
