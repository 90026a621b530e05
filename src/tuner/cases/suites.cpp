#include "tuner/cases/suites.h"

#include <limits>

namespace temper {

Tolerance row_tolerance(const Value& out, int64_t rows, double roundings) {
  return [=](const ReferenceMemory& memory, const Rounding& rounding) {
    std::vector<double> tolerances;
    for (int64_t row = 0; row < rows; ++row) {
      const double largest = largest_magnitude(memory.row(out, row));
      tolerances.insert(tolerances.end(), out.columns(), roundings * rounding.operand() * largest);
    }
    tolerances.resize(out.shape.elements(), std::numeric_limits<double>::infinity());
    return tolerances;
  };
}

std::vector<DType> weight_formats() {
  std::vector<DType> formats;
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.dtype != DType::I32) formats.push_back(type.dtype);
  }
  return formats;
}

std::string flag(bool condition, std::string_view name) { return condition ? fmt::format(" {}", name) : ""; }

}  // namespace temper
