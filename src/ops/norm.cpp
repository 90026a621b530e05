#include "ops/norm.h"

#include <cmath>
#include <numeric>

#include "ops/reference_memory.h"

namespace temper {

void Norm::validate() const {
  Expect(kName, "x", x).dtype({DType::F32}).rank(2);
  Expect(kName, "gain", gain).dtype({DType::F32}).shape({x.columns()});
  if (bias) Expect(kName, "bias", bias).dtype({DType::F32}).shape({x.columns()});
  require(epsilon >= 0, "norm: epsilon is {}; it must not be negative", epsilon);
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Norm::operands() const { return {.reads = {x, gain, bias}, .writes = {out}}; }

Cost Norm::cost() const {
  return {.bytes = static_cast<double>(x.bytes() + gain.bytes() + (bias ? bias.bytes() : 0) + out.bytes()),
          .flops = 4.0 * x.shape.elements()};
}

Problem Norm::problem() const {
  return {.traits = fmt::format("{}{}", kind == NormKind::Rms ? "rms" : "layer", bias ? " bias" : ""),
          .sizes = {{"rows", x.rows()}, {"width", x.columns()}}};
}

void Norm::reference(ReferenceMemory& memory) const {
  const std::vector<double> gains = memory.all(gain);
  const std::vector<double> biases = memory.all(bias);
  const int64_t width = x.columns();
  for (int64_t row = 0; row < x.rows(); ++row) {
    std::vector<double> elements = memory.row(x, row);
    if (kind == NormKind::Layer) {
      const double mean = std::accumulate(elements.begin(), elements.end(), 0.0) / width;
      for (double& element : elements) element -= mean;
    }
    const double scale = 1 / std::sqrt(dot(elements, elements) / width + epsilon);
    for (int64_t i = 0; i < width; ++i) elements[i] = elements[i] * scale * gains[i] + (bias ? biases[i] : 0);
    memory.set_row(out, row, elements);
  }
}

}  // namespace temper
