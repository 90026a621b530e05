#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/reference_memory.h"

namespace temper {

void Softmax::validate() const {
  Expect(kName, "x", x).dtype({DType::F32, DType::F16, DType::BF16}).contiguous();
  require(x.shape.elements() > 0, "softmax: x has shape {}; it must not be empty", x.shape.str());
  require(std::isfinite(scale), "softmax: scale is {}; it must be finite", scale);
  if (mask) {
    Expect(kName, "mask", mask).dtype({DType::F32, DType::F16, DType::BF16}).contiguous();
    require(mask.columns() == x.columns() && mask.rows() > 0 && x.rows() % mask.rows() == 0,
            "softmax: a mask of shape {} does not repeat to fill x of shape {}", mask.shape.str(), x.shape.str());
  }
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Softmax::operands() const { return {.reads = {x, mask}, .writes = {out}}; }

Cost Softmax::cost() const {
  return {.bytes = static_cast<double>(x.bytes() + (mask ? mask.bytes() : 0) + out.bytes()),
          .flops = 4.0 * x.shape.elements()};
}

Problem Softmax::problem() const {
  return {
      .traits = fmt::format("{}{}{}", name_of(x.dtype), mask ? " mask" : "", x.columns() % 8 != 0 ? " unaligned" : ""),
      .sizes = {{"rows", x.rows()}, {"width", x.columns()}}};
}

void Softmax::reference(ReferenceMemory& memory) const {
  for (int64_t row = 0; row < x.rows(); ++row) {
    std::vector<double> scores = memory.row(x, row);
    for (double& score : scores) score *= scale;
    if (mask) std::ranges::transform(scores, memory.row(mask, row % mask.rows()), scores.begin(), std::plus{});

    double largest = std::numeric_limits<double>::lowest();  // Finite, so that a masked row sums to zero.
    for (const double score : scores) largest = std::max(largest, score);
    double total = 0;
    for (const double score : scores) total += std::exp(score - largest);
    const double log_total = total == 0 ? 0 : std::log(total);
    for (double& score : scores) score = log ? score - largest - log_total : std::exp(score - largest - log_total);
    memory.set_row(out, row, scores);
  }
}

}  // namespace temper
