#include <algorithm>
#include <cmath>
#include <limits>

#include "tuner/cases/suites.h"

namespace temper {
namespace {

using Elements = ReduceSpec::Elements;

constexpr std::array kKinds = {ReduceKind::Sum, ReduceKind::Mean,   ReduceKind::Min,
                               ReduceKind::Max, ReduceKind::ArgMin, ReduceKind::ArgMax};

// Among hostile elements, the first result has only the worst infinity, and the others a NaN or two about half the
// time.
Value make_x(Workload& workload, const ReduceSpec& spec) {
  if (spec.elements == Elements::Random) return workload.random_input(spec.dtype, spec.shape);
  Random& random = workload.random();
  std::vector<float> values = random.bell(spec.shape.elements());
  const ReduceLayout layout = Reduce{.x = {.shape = spec.shape}, .axes = spec.axes}.layout();
  const int64_t length = layout.reduced.count();
  for (float& value : values) {
    if (spec.elements == Elements::Ones) value = 1;
    if (spec.elements == Elements::Tied) value = std::round(value / 2);
    if (spec.elements == Elements::Hostile && random.below(length) == 0) value = std::nanf("");
  }
  const bool least = spec.kind == ReduceKind::Min || spec.kind == ReduceKind::ArgMin;
  for (int64_t i = 0; spec.elements == Elements::Hostile && i < length; ++i) {
    values[layout.reduced.offset(i)] = (least ? 1.0F : -1.0F) * std::numeric_limits<float>::infinity();
  }
  return workload.input(spec.dtype, spec.shape, values);
}

void record(Workload& workload, const ReduceSpec& spec) {
  Reduce op{.x = make_x(workload, spec), .axes = spec.axes, .kind = spec.kind};
  workload.add_checked(op);
  if (spec.elements == Elements::Ones || (spec.kind != ReduceKind::Sum && spec.kind != ReduceKind::Mean)) return;

  // Summed one by one, n elements of deviation 1 are rounded n times at a size of about sqrt(n).
  workload.allow(op.out, [op](const ReferenceMemory& memory, const Rounding&) {
    const double length = op.kind == ReduceKind::Sum ? op.layout().reduced.count() : 1;
    std::vector<double> tolerances = memory.all(op.out);
    for (double& value : tolerances) {
      value = 2 * unit_roundoff(op.out.dtype) * std::abs(value) + kNoiseDeviations * unit_roundoff(DType::F32) * length;
    }
    return tolerances;
  });
}

}  // namespace

Case make_case(const ReduceSpec& spec) {
  constexpr std::array kElementNames = {"", " ones", " tied", " hostile"};
  std::string shape;
  for (const int64_t extent : spec.shape.extents()) shape += fmt::format("{}{}", shape.empty() ? "" : "x", extent);
  std::string axes;
  for (const int axis : spec.axes) axes += fmt::format("{}{}", axes.empty() ? "" : "+", axis);
  return {.op = Reduce::kName,
          .name = fmt::format("{} {}{} shape={} axes={}", name_of(spec.kind), name_of(spec.dtype),
                              kElementNames.at(static_cast<size_t>(spec.elements)), shape, axes),
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = spec.shape.elements() < 1 << 14};
}

void add_reduce_checks(Cases& cases) {
  const auto add = [&](const ReduceSpec& spec) { cases.push_back(make_case(spec)); };
  const std::vector<std::pair<Shape, std::vector<int>>> layouts = {
      {{1}, {0}},        {{37, 3}, {1}},       {{70, 64}, {-1}},        {{5, 1001}, {1}},
      {{3, 4096}, {1}},  {{151936}, {0}},      {{2, 70001}, {1}},       {{3, 37}, {0}},
      {{100, 64}, {0}},  {{1500, 3}, {0}},     {{3, 50, 40}, {1}},      {{700, 1032}, {0}},
      {{40000, 8}, {0}}, {{4, 9, 24}, {0, 2}}, {{6, 5, 7, 8}, {2, 0}},  {{3, 4, 2, 5, 3, 6}, {1, 3, 5}},
      {{5, 1, 7}, {1}},  {{9, 11}, {0, 1}},    {{300, 3, 200}, {0, 2}}, {{2, 3, 4, 5, 2, 7}, {0, 2, 4}},
      {{4, 6}, {}}};
  for (size_t i = 0; i < layouts.size(); ++i) {
    const auto& [shape, axes] = layouts[i];
    for (size_t kind = 0; kind < kKinds.size(); ++kind) {
      add({kKinds[kind], cyclic(kFloatTypes, i + kind), shape, axes});
      if ((i + kind / 2) % 3 == 0) add({kKinds[kind], cyclic(kFloatTypes, i / 3), shape, axes, Elements::Hostile});
    }
    add({cyclic(std::array{ReduceKind::ArgMin, ReduceKind::ArgMax}, i), DType::F32, shape, axes, Elements::Tied});
  }
  add({ReduceKind::Sum, DType::F16, {4096, 2}, {0}, Elements::Ones});
  add({ReduceKind::Mean, DType::F16, {65520}, {0}, Elements::Ones});
  add({ReduceKind::Sum, DType::F32, {1'200'003}, {0}, Elements::Ones});
  for (const int count : {65535, 65536}) {
    add({ReduceKind::Sum, DType::F32, {count, 8}, {1}});
    add({ReduceKind::ArgMax, DType::F16, {count, 3, 2}, {1}});
  }
}

void add_reduce_benchmarks(Cases& cases) {
  for (const ReduceKind kind : {ReduceKind::Sum, ReduceKind::ArgMax}) {
    cases.push_back(make_case(ReduceSpec{kind, DType::F32, {1 << 20, 64}, {1}}));
    cases.push_back(make_case(ReduceSpec{kind, DType::F32, {16384, 4096}, {1}}));
    cases.push_back(make_case(ReduceSpec{kind, DType::F32, {16384, 4096}, {0}}));
    cases.push_back(make_case(ReduceSpec{kind, DType::F32, {1, 151936}, {1}}));
  }
}

}  // namespace temper
