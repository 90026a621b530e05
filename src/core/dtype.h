#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace temper {

// Every block format: X(name, GGUF type id, weights a block, bytes a block). Each has a header in quant/formats.
#define TEMPER_BLOCK_FORMATS(X) \
  X(Q4_0, 2, 32, 18)            \
  X(Q4_1, 3, 32, 20)            \
  X(Q5_0, 6, 32, 22)            \
  X(Q5_1, 7, 32, 24)            \
  X(Q8_0, 8, 32, 34)            \
  X(Q2_K, 10, 256, 84)          \
  X(Q3_K, 11, 256, 110)         \
  X(Q4_K, 12, 256, 144)         \
  X(Q5_K, 13, 256, 176)         \
  X(Q6_K, 14, 256, 210)         \
  X(IQ2_XXS, 16, 256, 66)       \
  X(IQ2_XS, 17, 256, 74)        \
  X(IQ3_XXS, 18, 256, 98)       \
  X(IQ1_S, 19, 256, 50)         \
  X(IQ4_NL, 20, 32, 18)         \
  X(IQ3_S, 21, 256, 110)        \
  X(IQ2_S, 22, 256, 82)         \
  X(IQ4_XS, 23, 256, 136)       \
  X(IQ1_M, 29, 256, 56)         \
  X(TQ1_0, 34, 256, 54)         \
  X(TQ2_0, 35, 256, 66)         \
  X(MXFP4, 39, 32, 17)          \
  X(NVFP4, 40, 64, 36)          \
  X(Q1_0, 41, 128, 18)          \
  X(Q2_0, 42, 64, 18)

// The values are GGUF's type ids.
enum class DType : uint8_t {
  F32 = 0,
  F16 = 1,
  I32 = 26,
  BF16 = 30,
#define TEMPER_ENUMERATOR(name, id, weights, bytes) name = (id),
  TEMPER_BLOCK_FORMATS(TEMPER_ENUMERATOR)
#undef TEMPER_ENUMERATOR
};

// A plain type counts as a block of one element.
struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int block_elements;
  int block_bytes;
};

std::span<const DTypeInfo> all_dtypes();
const DTypeInfo& info(DType dtype);

// Names match in any case: "q4_k" and "Q4_K".
std::optional<DType> dtype_from_name(std::string_view name);
std::optional<DType> dtype_from_id(uint32_t gguf_type_id);

inline std::string_view name_of(DType dtype) { return info(dtype).name; }
constexpr bool is_float(DType dtype) { return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_quantized(DType dtype) { return !is_float(dtype) && dtype != DType::I32; }

// `elements` must be a whole number of blocks.
int64_t size_bytes(DType dtype, int64_t elements);

}  // namespace temper
