#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace temper {

// Of no values, 0.
inline double median(std::span<const double> values) {
  if (values.empty()) return 0;
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  return (sorted[sorted.size() / 2] + sorted[(sorted.size() - 1) / 2]) / 2;
}

}  // namespace temper
