#include "tuner/cases/suites.h"

namespace temper {

std::vector<DType> weight_formats() {
  std::vector<DType> formats;
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.dtype != DType::I32) formats.push_back(type.dtype);
  }
  return formats;
}

std::string flag(bool condition, std::string_view name) { return condition ? fmt::format(" {}", name) : ""; }

}  // namespace temper
