#include "ops/linear.h"

#include <algorithm>

#include "ops/activations.h"
#include "ops/reference_memory.h"

namespace temper {
namespace {

// (x down^T) * gains, for each row of x. The projection's gains start at column `first_rank`.
std::vector<std::vector<double>> project_down(const Linear& op, const LowRank& low_rank, int64_t first_rank,
                                              const ReferenceMemory& memory) {
  const std::vector<double> down = memory.all(low_rank.down);
  std::vector<std::vector<double>> results(op.x.rows());
  for (int64_t row = 0; row < op.x.rows(); ++row) {
    const std::vector<double> x = memory.row(op.x, row);
    const std::vector<double> gains = memory.row(op.rank_gains, row);
    for (int64_t rank = 0; rank < low_rank.down.rows(); ++rank) {
      results[row].push_back(dot(x, std::span(down).subspan(rank * x.size(), x.size())) * gains[first_rank + rank]);
    }
  }
  return results;
}

// The projections' results side by side, for each row of x.
std::vector<std::vector<double>> project(const Linear& op, const ReferenceMemory& memory) {
  const std::vector<double> x = memory.all(op.x);
  const int64_t inputs = op.x.columns();
  std::vector<std::vector<double>> results(op.x.rows());
  int64_t first_rank = 0;
  for (const Projection& projection : op.projections) {
    const std::optional<LowRank>& low_rank = projection.low_rank;
    std::vector<std::vector<double>> narrow(op.x.rows());
    if (low_rank) narrow = project_down(op, *low_rank, first_rank, memory);
    first_rank += projection.rank();
    const std::vector<double> biases = memory.all(projection.bias);
    for (int64_t output = 0; output < projection.weight.rows(); ++output) {
      const std::vector<double> weights = memory.row(projection.weight, output);
      const std::vector<double> up = low_rank ? memory.row(low_rank->up, output) : std::vector<double>{};
      const double bias = projection.bias ? biases[output] : 0;
      for (int64_t row = 0; row < op.x.rows(); ++row) {
        results[row].push_back(dot(weights, std::span(x).subspan(row * inputs, inputs)) + dot(up, narrow[row]) + bias);
      }
    }
  }
  return results;
}

}  // namespace

int64_t Linear::outputs() const {
  int64_t total = 0;
  for (const Projection& projection : projections) total += projection.weight.rows();
  return gated ? total / 2 : total;
}

int64_t Linear::rank() const {
  int64_t total = 0;
  for (const Projection& projection : projections) total += projection.rank();
  return total;
}

void Linear::validate() const {
  Expect(kName, "x", x).dtype({DType::F32}).rank(2).contiguous();
  require(!projections.empty(), "linear: there is no projection");
  for (const auto& [weight, bias, low_rank] : projections) {
    Expect(kName, "weight", weight).rank(2).shape({weight.rows(), x.columns()}).contiguous();
    require(weight.dtype != DType::I32, "linear: weight has type I32; it accepts floats and weight formats");
    if (bias) Expect(kName, "bias", bias).dtype({DType::F32}).shape({weight.rows()});
    if (!low_rank) continue;
    const auto& [down, up] = *low_rank;
    const auto floats = {DType::F32, DType::F16, DType::BF16};
    Expect(kName, "down", down).dtype(floats).shape({down.rows(), x.columns()}).contiguous();
    Expect(kName, "up", up).dtype(floats).shape({weight.rows(), down.rows()}).contiguous();
    require(down.rows() > 0, "linear: a low-rank part has rank 0");
  }
  require(rank() > 0 || !rank_gains, "linear: there are rank_gains, but no projection has a low-rank part");
  if (rank() > 0) Expect(kName, "rank_gains", rank_gains).dtype({DType::F32}).shape({x.rows(), rank()});
  if (gated) {
    require(projections.size() == 2, "linear: gating takes 2 projections, not {}", projections.size());
    Expect(kName, "the second gated weight", projections[1].weight).shape(projections[0].weight.shape);
  }
  if (residual) Expect(kName, "residual", residual).dtype({DType::F32}).shape(out_shape()).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Linear::operands() const {
  Operands operands{.reads = {x, residual, rank_gains}, .writes = {out}};
  for (const auto& [weight, bias, low_rank] : projections) {
    operands.reads.insert(operands.reads.end(), {weight, bias});
    if (low_rank) operands.reads.insert(operands.reads.end(), {low_rank->down, low_rank->up});
  }
  return operands;
}

Cost Linear::cost() const {
  Cost cost{.bytes = static_cast<double>(x.bytes() + (residual ? residual.bytes() : 0) + out.bytes())};
  if (rank_gains) cost.bytes += rank_gains.bytes();
  for (const auto& [weight, bias, low_rank] : projections) {
    cost.bytes += weight.bytes() + (bias ? bias.bytes() : 0);
    cost.flops += 2.0 * x.rows() * weight.shape.elements();
    if (!low_rank) continue;
    cost.bytes += low_rank->down.bytes() + low_rank->up.bytes();
    cost.flops += 2.0 * x.rows() * (low_rank->down.shape.elements() + low_rank->up.shape.elements());
  }
  return cost;
}

// Bias and residual are left out: they cost too little to change which kernel is best.
Problem Linear::problem() const {
  std::vector<DType> formats;
  std::string traits;
  for (const Projection& projection : projections) {
    const DType format = projection.weight.dtype;
    if (std::ranges::find(formats, format) != formats.end()) continue;
    formats.push_back(format);
    traits += fmt::format("{}{}", traits.empty() ? "" : "+", name_of(format));
  }
  if (gated) traits += " gated";
  Problem problem{.traits = traits, .sizes = {{"rows", x.rows()}, {"outputs", outputs()}, {"inputs", x.columns()}}};
  if (rank() > 0) {
    problem.traits += " lora";
    problem.sizes.emplace_back("rank", rank());
  }
  return problem;
}

void Linear::reference(ReferenceMemory& memory) const {
  std::vector<std::vector<double>> results = project(*this, memory);
  const int64_t width = outputs();
  for (int64_t row = 0; row < x.rows(); ++row) {
    std::vector<double>& result = results[row];
    if (gated) {
      for (int64_t i = 0; i < width; ++i) result[i] = silu(result[i]) * result[width + i];
      result.resize(width);
    }
    if (residual) std::ranges::transform(result, memory.row(residual, row), result.begin(), std::plus{});
    memory.set_row(out, row, result);
  }
}

}  // namespace temper
