#include "tuner/rounding.h"

#include <algorithm>
#include <cmath>

#include "ops/reference_memory.h"

namespace temper {

double Rounding::product_noise(DType weights, std::span<const double> x) const {
  const double relative = 1.5 * operand(weights) + unit_roundoff(DType::F32) * std::sqrt(x.size());
  return std::hypot(relative * root_mean_square(x), activation_noise(weights) * largest_magnitude(x));
}

Rounding rounding_of(const DeviceInfo& device) {
  if (device.id == "reference") return {};
  return {.half_operands = device.id != "cpu",
          .int8_activations = device.id == "cpu",
          .half_delta_net = device.id.starts_with("cuda")};
}

double root_mean_square(std::span<const double> values) { return std::sqrt(dot(values, values) / values.size()); }

double largest_magnitude(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

}  // namespace temper
