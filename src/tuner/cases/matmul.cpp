#include "ops/matmul.h"

#include <cmath>

#include "tuner/cases/suites.h"

namespace temper {
namespace {

Shape with_matrix(std::vector<int64_t> batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return Shape(batch);
}

// The operands have deviation 1. Each of the k steps of a sum rounds a number of about sqrt(k).
Tolerance tolerance_of(const Matmul& op) {
  return [op](const ReferenceMemory& memory, const Rounding& rounding) {
    const auto k = static_cast<double>(op.a.columns());
    const bool narrowed = (op.a.dtype == DType::F32) != (op.b.dtype == DType::F32);
    const double operand = narrowed ? rounding.operand(op.a.dtype == DType::F32 ? op.b.dtype : op.a.dtype) : 0;
    // The 4 stands for the one large product that may outweigh a short sum.
    const double noise = operand * std::sqrt(k + 4) + unit_roundoff(DType::F32) * (k + 4);
    // Tensor cores cut the sum towards zero after every 16 terms. Those errors share a sign, and so add up.
    const double truncation = rounding.half_operands ? k / 16 * 0x1p-23 * 2 * std::sqrt(k) : 0;
    std::vector<double> tolerances = memory.all(op.out);
    for (double& value : tolerances) {
      value = 2 * unit_roundoff(op.out.dtype) * std::abs(value) + kNoiseDeviations * noise + truncation;
    }
    return tolerances;
  };
}

void record(Workload& workload, const MatmulSpec& spec) {
  Matmul op{.a = workload.random_input(spec.a_dtype, with_matrix(spec.a_batch, spec.m, spec.k)),
            .b = workload.random_input(spec.b_dtype, with_matrix(spec.b_batch, spec.n, spec.k))};
  op.out = workload.output(spec.out_dtype, op.out_shape());
  workload.allow(workload.add(op), tolerance_of(op));
}

std::string batch_name(const std::vector<int64_t>& batch) {
  std::string text;
  for (const int64_t extent : batch) text += fmt::format("{}{}", text.empty() ? "" : "x", extent);
  return text.empty() ? "1" : text;
}

}  // namespace

Case make_case(const MatmulSpec& spec) {
  const bool batched = !spec.a_batch.empty() || !spec.b_batch.empty();
  const Matmul shapes{.a = {.shape = with_matrix(spec.a_batch, spec.m, spec.k)},
                      .b = {.shape = with_matrix(spec.b_batch, spec.n, spec.k)}};
  return {.op = Matmul::kName,
          .name = fmt::format("{}x{}>{} m={} n={} k={}{}", name_of(spec.a_dtype), name_of(spec.b_dtype),
                              name_of(spec.out_dtype), spec.m, spec.n, spec.k,
                              flag(batched, "batch=" + batch_name(spec.a_batch) + '/' + batch_name(spec.b_batch))),
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = shapes.out_shape().elements() * (spec.k + 32) < 1 << 19};
}

void add_matmul_checks(Cases& cases) {
  using enum DType;
  const auto add = [&](const MatmulSpec& spec) { cases.push_back(make_case(spec)); };
  for (const DType a : kFloatTypes) {
    for (const DType b : kFloatTypes) {
      const size_t turn = cases.size();
      add({a, b, cyclic(kFloatTypes, turn), 1, 70, 264});
      add({a, b, cyclic(kFloatTypes, turn + 1), 5, 33, 77});
      add({a, b, cyclic(kFloatTypes, turn + 2), 67, 40, 72});
      add({a, b, F32, 150, 270, 520});
    }
  }
  for (const DType type : kFloatTypes) {
    for (const int k : {1, 2, 7, 8, 16, 31, 32, 33, 48, 63, 64, 65, 127, 128, 192, 576}) {
      add({type, type, k % 2 == 0 ? type : F32, cyclic(std::array{19, 3, 36}, k),
           cyclic(std::array{24, 9, 65, 2}, k / 2), k});
    }
    for (const auto& [m, n] :
         {std::pair(1, 1), {130, 1}, {2, 257}, {8, 128}, {9, 129}, {16, 64}, {17, 15}, {129, 72}}) {
      add({type, type, type, m, n, 24});
    }
    add({type, type, F32, 4, 18, 40, {3}, {3}});
    add({type, type, type, 20, 10, 33, {2, 3}, {}});
    for (const int k : {1, 3, 6, 45, 101, 203})
      add({type, type, type, 138, 266, k, {3}, {3}});  // Matrices start anywhere.
    add({type, type, type, 1, 17, 16, {}, {5}});
    add({type, type, F32, 9, 8, 24, {2, 1, 3}, {4, 1}});
    add({type, type, type, 70, 136, 64, {2, 4}, {2, 1}});
    for (const int m : {1, 8, 30}) add({type, type, F32, m, 600, 4096});
    add({type, type, F32, 3, 5, 100'003});
    add({type, type, type, 512, 2048, type == F16 ? 33 : 64});
  }
  for (const int count : {65535, 65536}) {
    add({F16, F16, F32, 2, 3, 8, {count}, {count}});
    add({F16, F16, F16, count, 4, 8});
    add({F32, F32, F32, 3, count, 8});
  }
}

void add_matmul_benchmarks(Cases& cases) {
  using enum DType;
  for (int k = 1; k <= 128; ++k) cases.push_back(make_case(MatmulSpec{F16, F16, F16, 512, 2048, k}));
  for (const int m : {1, 8, 32, 512, 4096}) cases.push_back(make_case(MatmulSpec{BF16, BF16, BF16, m, 14336, 4096}));
}

}  // namespace temper
