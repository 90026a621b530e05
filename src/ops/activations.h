#pragma once

// For the references, in double precision.

#include <cmath>

namespace temper {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double silu(double x) { return x * sigmoid(x); }

}  // namespace temper
