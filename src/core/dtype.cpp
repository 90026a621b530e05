#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"

namespace temper {
namespace {

#define TEMPER_ROW(name, id, weights, bytes) DTypeInfo{DType::name, #name, weights, bytes},
constexpr std::array kTypes = {DTypeInfo{DType::F32, "F32", 1, 4}, DTypeInfo{DType::F16, "F16", 1, 2},
                               DTypeInfo{DType::BF16, "BF16", 1, 2}, DTypeInfo{DType::I32, "I32", 1, 4},
                               TEMPER_BLOCK_FORMATS(TEMPER_ROW)};
#undef TEMPER_ROW

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return kTypes; }

const DTypeInfo& info(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &DTypeInfo::dtype);
  TEMPER_ASSERT(found != kTypes.end());
  return *found;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  const auto same_letter = [](unsigned char given, char upper) { return std::toupper(given) == upper; };
  for (const DTypeInfo& type : kTypes) {
    if (std::ranges::equal(name, type.name, same_letter)) return type.dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_from_id(uint32_t gguf_type_id) {
  for (const DTypeInfo& type : kTypes) {
    if (static_cast<uint32_t>(type.dtype) == gguf_type_id) return type.dtype;
  }
  return std::nullopt;
}

int64_t size_bytes(DType dtype, int64_t elements) {
  const DTypeInfo& type = info(dtype);
  TEMPER_ASSERT(elements % type.block_elements == 0);
  return elements / type.block_elements * type.block_bytes;
}

}  // namespace temper
