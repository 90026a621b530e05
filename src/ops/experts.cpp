#include "ops/experts.h"

#include <cmath>

#include "ops/activations.h"
#include "ops/reference_memory.h"
#include "ops/route.h"

namespace temper {
namespace {

void validate_matrices(std::string_view op, std::string_view name, const ExpertMatrices& matrices) {
  require(!matrices.slabs.empty(), "{}: {} is missing", op, name);
  const Value& first = matrices.slabs[0];
  for (const Value& slab : matrices.slabs) Expect(op, name, slab).rank(3).dtype({first.dtype}).shape(first.shape);
  require(first.dtype != DType::I32, "{}: {} has type I32; it accepts floats and weight formats", op, name);
  require(matrices.count() >= 1 && matrices.count() <= kMaxExperts, "{}: there are {} experts; it accepts 1 to {}", op,
          matrices.count(), kMaxExperts);
  require(matrices.outputs() % kExpertSizeStep == 0 && matrices.inputs() % kExpertSizeStep == 0,
          "{}: an expert's matrix is {} by {}; it accepts multiples of {}", op, matrices.outputs(), matrices.inputs(),
          kExpertSizeStep);
}

void validate_picks(std::string_view op, const Value& picks) {
  Expect(op, "picks", picks).dtype({DType::I32}).rank(2).contiguous();
  require(picks.columns() >= 1 && picks.columns() <= kMaxUsedExperts, "{}: a row has {} picks; it accepts 1 to {}", op,
          picks.columns(), kMaxUsedExperts);
}

Cost cost_of(const ExpertMatrices& matrices, const Value& picks) {
  const int64_t weights = matrices.outputs() * matrices.inputs();
  return {.bytes = expected_experts(picks, matrices.count()) * size_bytes(matrices.dtype(), weights),
          .flops = 2.0 * picks.shape.elements() * weights};
}

Problem problem_of(std::string traits, const ExpertMatrices& matrices, const Value& picks) {
  return {.traits = std::move(traits),
          .sizes = {{"rows", picks.rows()},
                    {"used", picks.columns()},
                    {"experts", matrices.count()},
                    {"outputs", matrices.outputs()},
                    {"inputs", matrices.inputs()}}};
}

// For each pick, its expert's matrix times its row of x. `sharing` neighbouring picks have the same row.
std::vector<std::vector<double>> products(const ReferenceMemory& memory, const ExpertMatrices& matrices,
                                          const Value& picks, const Value& x, int64_t sharing) {
  const std::span<const int32_t> experts = memory.records(picks);
  std::vector<std::vector<size_t>> picks_of(matrices.count());
  for (size_t pick = 0; pick < experts.size(); ++pick) picks_of.at(experts[pick]).push_back(pick);

  const std::vector<double> inputs = memory.all(x);
  std::vector<std::vector<double>> results(experts.size());
  for (int64_t expert = 0; expert < matrices.count(); ++expert) {
    for (int64_t output = 0; output < matrices.outputs() && !picks_of[expert].empty(); ++output) {
      const std::vector<double> weights = matrices.row(memory, expert, output);
      for (const size_t pick : picks_of[expert]) {
        results[pick].push_back(dot(weights, std::span(inputs).subspan(pick / sharing * x.columns(), x.columns())));
      }
    }
  }
  return results;
}

}  // namespace

std::vector<double> ExpertMatrices::row(const ReferenceMemory& memory, int64_t expert, int64_t output) const {
  const int64_t in_slab = slabs[0].shape[0];
  return memory.row(slabs.at(expert / in_slab), expert % in_slab * outputs() + output);
}

double expected_experts(const Value& picks, int64_t experts) {
  const double missed = std::fmax(0, 1 - static_cast<double>(picks.columns()) / experts);
  return experts * (1 - std::pow(missed, picks.rows()));
}

void ExpertsUp::validate() const {
  validate_picks(kName, picks);
  validate_matrices(kName, "gate", gate);
  validate_matrices(kName, "up", up);
  require(gate.count() == up.count() && gate.outputs() == up.outputs() && gate.inputs() == up.inputs(),
          "{}: gate and up differ in shape", kName);
  Expect(kName, "x", x).dtype({DType::F32}).shape({picks.rows(), up.inputs()}).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands ExpertsUp::operands() const {
  Operands operands{.reads = gate.slabs, .writes = {out}};
  operands.reads.insert(operands.reads.end(), up.slabs.begin(), up.slabs.end());
  operands.reads.insert(operands.reads.end(), {x, picks});
  return operands;
}

Cost ExpertsUp::cost() const {
  const Cost half = cost_of(gate, picks);
  return {.bytes = half.bytes + cost_of(up, picks).bytes + x.bytes() + out.bytes(), .flops = 2 * half.flops};
}

Problem ExpertsUp::problem() const {
  std::string traits(name_of(gate.dtype()));
  if (up.dtype() != gate.dtype()) traits += fmt::format("+{}", name_of(up.dtype()));
  return problem_of(std::move(traits), up, picks);
}

void ExpertsUp::reference(ReferenceMemory& memory) const {
  const auto gates = products(memory, gate, picks, x, picks.columns());
  auto results = products(memory, up, picks, x, picks.columns());
  for (int64_t pick = 0; pick < std::ssize(results); ++pick) {
    for (int64_t i = 0; i < up.outputs(); ++i) results[pick][i] *= silu(gates[pick][i]);
    memory.set_row(out, pick, results[pick]);
  }
}

void ExpertsDown::validate() const {
  validate_picks(kName, picks);
  validate_matrices(kName, "down", down);
  Expect(kName, "x", x).dtype({DType::F32}).shape({picks.rows(), picks.columns(), down.inputs()}).contiguous();
  Expect(kName, "weights", weights).dtype({DType::F32}).shape(picks.shape).contiguous();
  if (residual) Expect(kName, "residual", residual).dtype({DType::F32}).shape(out_shape()).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands ExpertsDown::operands() const {
  Operands operands{.reads = down.slabs, .writes = {out}};
  operands.reads.insert(operands.reads.end(), {x, picks, weights, residual});
  return operands;
}

Cost ExpertsDown::cost() const {
  Cost cost = cost_of(down, picks);
  cost.bytes += x.bytes() + (residual ? residual.bytes() : 0) + out.bytes();
  return cost;
}

Problem ExpertsDown::problem() const { return problem_of(std::string(name_of(down.dtype())), down, picks); }

void ExpertsDown::reference(ReferenceMemory& memory) const {
  const auto terms = products(memory, down, picks, x, 1);
  const int64_t used = picks.columns();
  for (int64_t row = 0; row < picks.rows(); ++row) {
    const std::vector<double> factors = memory.row(weights, row);
    std::vector<double> sums = residual ? memory.row(residual, row) : std::vector<double>(down.outputs());
    for (int64_t slot = 0; slot < used; ++slot) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += factors[slot] * terms[row * used + slot][i];
    }
    memory.set_row(out, row, sums);
  }
}

}  // namespace temper
