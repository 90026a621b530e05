#pragma once

#include <span>

#include "core/dtype.h"
#include "dispatch/backend.h"

namespace temper {

// How many deviations of rounding noise a result may be off by. The noise is a sum of bounded terms, whose deviation
// the cases overestimate, so a correct kernel stays well inside.
constexpr double kNoiseDeviations = 6;

// The largest relative error of storing a number in this type; for a block format, of storing its f16 scale.
constexpr double unit_roundoff(DType dtype) {
  if (dtype == DType::F32) return 0x1p-24;
  return dtype == DType::BF16 ? 0x1p-8 : 0x1p-11;
}

// The roundings that a back end is allowed, from which every tolerance is derived.
struct Rounding {
  bool half_operands = false;     // Factors of a matrix product, and scratch between operators, may have 16 bits.
  bool int8_activations = false;  // Activations may have 8 bits where they meet quantized weights.
  bool half_delta_net = false;    // A delta net's rows, and its chunks' factors, may have 16 bits.

  // A few f32 steps, or an approximate exponential or reciprocal.
  static constexpr double kArithmetic = 0x1p-20;

  // The relative error of a product's factors, when the stored one has this type.
  double operand(DType stored = DType::F16) const {
    return half_operands ? unit_roundoff(stored == DType::BF16 ? DType::BF16 : DType::F16) : kArithmetic;
  }

  // The deviation of an activation's error, over the largest activation of its row.
  double activation_noise(DType weights) const {
    return int8_activations && is_quantized(weights) ? 0.2887 / 127 : 0;  // Uniform over one step.
  }

  // The deviation of the error in a product of `x` with a row of weights, over that row's norm. The roundings of a
  // sum's terms are independent, so it is that of one activation.
  double product_noise(DType weights, std::span<const double> x) const;
};

Rounding rounding_of(const DeviceInfo& device);

double root_mean_square(std::span<const double> values);
double largest_magnitude(std::span<const double> values);

}  // namespace temper
