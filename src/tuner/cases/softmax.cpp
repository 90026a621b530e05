#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tuner/cases/suites.h"

namespace temper {
namespace {

using Scores = SoftmaxSpec::Scores;

constexpr float kDeviation = 3;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Hostile rows are in turn all masked, masked but for the last element, with one NaN, with one infinity, and plain.
Value make_x(Workload& workload, const SoftmaxSpec& spec) {
  const Shape shape{spec.rows, spec.width};
  if (spec.scores == Scores::Random) return workload.random_input(spec.dtype, shape, kDeviation);
  Random& random = workload.random();
  std::vector<float> values = random.bell(shape.elements(), spec.scores == Scores::Zeros ? 0 : kDeviation);
  for (int64_t row = 0; row < spec.rows; ++row) {
    const std::span<float> scores = std::span(values).subspan(row * spec.width, spec.width);
    if (spec.scores == Scores::FarBelowZero) std::ranges::for_each(scores, [](float& score) { score -= 1e5F; });
    if (spec.scores != Scores::Hostile) continue;
    if (row % 5 < 2) std::ranges::fill(scores.first(spec.width - row % 5), -kInfinity);
    if (row % 5 == 2) scores[random.below(spec.width)] = std::nanf("");
    if (row % 5 == 3) scores[random.below(spec.width)] = kInfinity;
  }
  return workload.input(spec.dtype, shape, values);
}

// Biases before a causal edge. The second row is masked throughout.
Value make_mask(Workload& workload, const SoftmaxSpec& spec) {
  std::vector<float> values = workload.random().bell(spec.mask_rows * spec.width);
  for (int64_t row = 0; row < spec.mask_rows; ++row) {
    const int64_t live = row == 1 ? 0 : 1 + workload.random().below(spec.width);
    std::fill_n(values.begin() + row * spec.width + live, spec.width - live, -kInfinity);
  }
  return workload.input(spec.mask_dtype, {spec.mask_rows, spec.width}, values);
}

void record(Workload& workload, const SoftmaxSpec& spec) {
  Softmax op{.x = make_x(workload, spec),
             .scale = spec.scale,
             .mask = spec.mask_rows > 0 ? make_mask(workload, spec) : Value{},
             .log = spec.log};
  workload.add_checked(op);
  workload.allow(op.out, [op](const ReferenceMemory& memory, const Rounding&) {
    constexpr double kExponentError = 16 * Rounding::kArithmetic;  // Of a score less the largest, and of the sum.
    const double last_place = 2 * unit_roundoff(op.out.dtype);
    const double least = op.out.dtype == DType::F16 ? 0x1p-24 : 0x1p-120;
    std::vector<double> tolerances = memory.all(op.out);
    for (double& value : tolerances) {
      value = (last_place + kExponentError) * std::abs(value) + (op.log ? kExponentError : least);
    }
    return tolerances;
  });
}

}  // namespace

Case make_case(const SoftmaxSpec& spec) {
  constexpr std::array kScoreNames = {"", " low-scores", " zeros", " hostile"};
  return {.op = Softmax::kName,
          .name = fmt::format("{}{}{}{}{} rows={} width={}", name_of(spec.dtype), flag(spec.log, "log"),
                              flag(spec.scale != 1, "scaled"),
                              flag(spec.mask_rows > 0, fmt::format("mask={}", name_of(spec.mask_dtype))),
                              kScoreNames.at(static_cast<size_t>(spec.scores)), spec.rows, spec.width),
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = spec.rows * spec.width < 1 << 15};
}

void add_softmax_checks(Cases& cases) {
  const auto add = [&](const SoftmaxSpec& spec) { cases.push_back(make_case(spec)); };
  size_t turn = 0;
  for (const DType dtype : kFloatTypes) {
    for (const int width :
         {1, 2, 7, 8, 33, 64, 100, 256, 257, 1000, 1024, 2056, 4096, 4099, 8192, 20000, 32768, 50257}) {
      const int64_t rows = width > 2000 ? 2 : 7;
      add({dtype, cyclic(std::array{1, 3, 37}, width < 300 ? turn : turn % 2), width});
      add({dtype, 3 * rows, width, cyclic(std::array{0.125F, 1.0F, -0.5F}, turn / 2), turn % 4 < 3 ? rows : 0,
           cyclic(kFloatTypes, turn), turn % 2 == 1});
      ++turn;
    }
    for (const bool log : {false, true}) {
      for (const int width : {5, 200, 4096, 70000}) {
        add({.dtype = dtype, .rows = 5, .width = width, .log = log, .scores = Scores::Hostile});
      }
      add({.dtype = dtype, .rows = 3, .width = 151936, .log = log});
    }
    add({dtype, 1, 1'200'003});
    add({dtype, 700, 1536});
  }
  for (const int width : {48, 3000, 40000}) add({.rows = 2, .width = width, .scores = Scores::FarBelowZero});
  add({.dtype = DType::F16, .rows = 1, .width = 4096, .scores = Scores::Zeros});
  for (const int rows : {65535, 65536, 1 << 20}) add({DType::F16, rows, rows > 65536 ? 2 : 24});
}

void add_softmax_benchmarks(Cases& cases) {
  for (const DType dtype : {DType::F32, DType::BF16}) {
    for (const auto& [rows, width] :
         {std::pair(1 << 20, 64), {65536, 1024}, {16384, 4096}, {2048, 32768}, {512, 151936}, {1, 151936}}) {
      cases.push_back(make_case(SoftmaxSpec{dtype, rows, width}));
    }
  }
}

}  // namespace temper
