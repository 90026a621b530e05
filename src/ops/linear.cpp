#include "ops/linear.h"

#include <algorithm>
#include <cmath>

#include "ops/reference_memory.h"

namespace temper {
namespace {

// The projections' results side by side, for each row of x.
std::vector<std::vector<double>> project(const Linear& op, const ReferenceMemory& memory) {
  const std::vector<double> x = memory.all(op.x);
  const int64_t inputs = op.x.columns();
  std::vector<std::vector<double>> results(op.x.rows());
  for (const Projection& projection : op.projections) {
    const std::vector<double> biases = memory.all(projection.bias);
    for (int64_t output = 0; output < projection.weight.rows(); ++output) {
      const std::vector<double> weights = memory.row(projection.weight, output);
      const double bias = projection.bias ? biases[output] : 0;
      for (int64_t row = 0; row < op.x.rows(); ++row) {
        results[row].push_back(dot(weights, std::span(x).subspan(row * inputs, inputs)) + bias);
      }
    }
  }
  return results;
}

double silu(double value) { return value / (1 + std::exp(-value)); }

}  // namespace

int64_t Linear::outputs() const {
  int64_t total = 0;
  for (const Projection& projection : projections) total += projection.weight.rows();
  return gated ? total / 2 : total;
}

void Linear::validate() const {
  Expect(kName, "x", x).dtype({DType::F32}).rank(2).contiguous();
  require(!projections.empty(), "linear: there is no projection");
  for (const auto& [weight, bias] : projections) {
    Expect(kName, "weight", weight).rank(2).shape({weight.rows(), x.columns()}).contiguous();
    require(weight.dtype != DType::I32, "linear: weight has type I32; it accepts floats and weight formats");
    if (bias) Expect(kName, "bias", bias).dtype({DType::F32}).shape({weight.rows()});
  }
  if (gated) {
    require(projections.size() == 2, "linear: gating takes 2 projections, not {}", projections.size());
    Expect(kName, "the second gated weight", projections[1].weight).shape(projections[0].weight.shape);
  }
  if (residual) Expect(kName, "residual", residual).dtype({DType::F32}).shape(out_shape()).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Linear::operands() const {
  Operands operands{.reads = {x, residual}, .writes = {out}};
  for (const auto& [weight, bias] : projections) operands.reads.insert(operands.reads.end(), {weight, bias});
  return operands;
}

Cost Linear::cost() const {
  Cost cost{.bytes = static_cast<double>(x.bytes() + (residual ? residual.bytes() : 0) + out.bytes())};
  for (const auto& [weight, bias] : projections) {
    cost.bytes += weight.bytes() + (bias ? bias.bytes() : 0);
    cost.flops += 2.0 * x.rows() * weight.shape.elements();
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
  return {.traits = traits, .sizes = {{"rows", x.rows()}, {"outputs", outputs()}, {"inputs", x.columns()}}};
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
