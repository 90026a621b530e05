#include "ops/gate.h"

#include <cmath>

#include "tuner/cases/hybrid.h"

namespace temper {
namespace {

struct GateSpec {
  RowKind row_kind = RowKind::Prompt;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t inputs = 0;
  float deviation = 1;  // Of the sum that the sigmoid takes.
};

Value add_with_tolerance(Workload& workload, Gate op, float deviation) {
  workload.add_checked(op);
  // Far below zero, the sum's absolute error is the sigmoid's relative one.
  workload.allow(op.out, [op, deviation](const ReferenceMemory& memory, const Rounding&) {
    std::vector<double> tolerances = memory.all(op.out);
    for (double& value : tolerances) value = 4 * Rounding::kArithmetic * (1 + deviation) * std::abs(value) + 1e-30;
    return tolerances;
  });
  return op.out;
}

void record(Workload& workload, const GateSpec& spec) {
  const float scale = spec.deviation / std::sqrt(static_cast<float>(spec.inputs));
  Gate op{.x = workload.random_input(DType::F32, {spec.rows, spec.width}),
          .input = workload.random_input(DType::F32, {spec.rows, spec.inputs}),
          .weight = workload.constant(workload.random().bell(spec.inputs, scale))};
  const Value whole = add_with_tolerance(workload, op, spec.deviation);
  if (!workload.wants_twins()) return;

  op.x = workload.copy_of_row(op.x, spec.rows - 1);
  op.input = workload.copy_of_row(op.input, spec.rows - 1);
  workload.expect_twin({whole, (spec.rows - 1) * spec.width, add_with_tolerance(workload, op, spec.deviation)});
}

Case make_case(const GateSpec& spec) {
  return {.op = Gate::kName,
          .name = fmt::format("{}{} rows={} width={} inputs={}", name_of(spec.row_kind),
                              flag(spec.deviation != 1, "saturated"), spec.rows, spec.width, spec.inputs),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = spec.rows < 1000};
}

}  // namespace

void add_gate_checks(Cases& cases) {
  for (const RowKind row_kind : kRowKinds) {
    for (const auto& [width, inputs] :
         {std::pair(1, 3), std::pair(48, 100), std::pair(512, 2048), std::pair(1025, 4099)}) {
      cases.push_back(make_case({.row_kind = row_kind, .rows = 5, .width = width, .inputs = inputs}));
    }
    cases.push_back(make_case({.row_kind = row_kind, .rows = 33, .width = 32, .inputs = 64, .deviation = 100}));
  }
  cases.push_back(make_case({.rows = 65536, .width = 16, .inputs = 16}));
}

void add_gate_benchmarks(Cases& cases) {
  for (const auto& [row_kind, rows] : kStepWidths) {
    cases.push_back(make_case({.row_kind = row_kind, .rows = rows, .width = 512, .inputs = 2048}));
  }
}

}  // namespace temper
