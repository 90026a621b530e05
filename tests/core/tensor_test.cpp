#include "core/tensor.h"

#include <gtest/gtest.h>

#include <cstring>

#include "core/error.h"

namespace temper {
namespace {

TEST(Shape, IsSeenAsAMatrix) {
  const Shape shape{2, 3, 5};
  EXPECT_EQ(shape.rank(), 3);
  EXPECT_EQ(shape.rows(), 6);
  EXPECT_EQ(shape.columns(), 5);
  EXPECT_EQ(shape.elements(), 30);
  EXPECT_EQ(shape.str(), "[2, 3, 5]");
  EXPECT_EQ(Shape().elements(), 1);
  EXPECT_EQ(Shape().str(), "[]");
  EXPECT_EQ((Shape{4, 0}).elements(), 0);
}

TEST(Shape, CountsAxesFromEitherEnd) {
  const Shape shape{2, 3, 5};
  EXPECT_EQ(shape[0], 2);
  EXPECT_EQ(shape[-1], 5);
  EXPECT_EQ(shape[-3], 2);
  EXPECT_THROW(shape[3], std::logic_error);
  EXPECT_THROW(shape[-4], std::logic_error);
}

TEST(Shape, EqualityIncludesRank) {
  EXPECT_EQ((Shape{2, 3}), (Shape{2, 3}));
  EXPECT_NE((Shape{2, 3}), (Shape{3, 2}));
  EXPECT_NE((Shape{2, 3}), (Shape{2, 3, 0}));
}

TEST(Shape, RefusesWhatCouldOverflow) {
  constexpr int64_t kRoot = int64_t{1} << 28;
  EXPECT_EQ((Shape{kRoot, kRoot}).elements(), int64_t{1} << 56);
  EXPECT_THROW((Shape{kRoot, kRoot + 1}), Error);
  EXPECT_THROW((Shape{0, kRoot, kRoot, kRoot}), Error);
  EXPECT_THROW((Shape{2, -1}), Error);
  EXPECT_EQ((Shape{1, 1, 1, 1, 1, 1}).rank(), 6);
  EXPECT_THROW((Shape{1, 1, 1, 1, 1, 1, 1}), Error);
}

TEST(DType, IsFoundByNameAndByGgufId) {
  for (const DTypeInfo& type : all_dtypes()) {
    EXPECT_EQ(dtype_from_name(name_of(type.dtype)), type.dtype);
    EXPECT_EQ(dtype_from_id(static_cast<uint32_t>(type.dtype)), type.dtype);
  }
  EXPECT_EQ(dtype_from_name("q4_k"), DType::Q4_K);
  EXPECT_EQ(dtype_from_id(12), DType::Q4_K);
  for (const char* name : {"", "Q4", "Q4_K_M"}) EXPECT_FALSE(dtype_from_name(name)) << name;
  for (const uint32_t id : {4U, 256U + 12U}) EXPECT_FALSE(dtype_from_id(id)) << id;
}

TEST(DType, IsFloatQuantizedOrAnIndex) {
  for (const DTypeInfo& type : all_dtypes()) {
    EXPECT_EQ(is_quantized(type.dtype), type.block_elements > 1) << type.name;
    EXPECT_EQ(is_float(type.dtype), type.block_elements == 1 && type.dtype != DType::I32) << type.name;
  }
}

TEST(DType, SizesAreWholeBlocks) {
  EXPECT_EQ(size_bytes(DType::BF16, 3), 6);
  EXPECT_EQ(size_bytes(DType::Q4_K, 4096), 4096 * 9 / 16);  // 4.5 bits a weight.
  EXPECT_EQ(size_bytes(DType::Q8_0, int64_t{1} << 40), int64_t{34} << 35);
  EXPECT_THROW(size_bytes(DType::Q4_K, 576), std::logic_error);
}

TEST(Weight, OwnsACopyOfItsValues) {
  std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const Weight weight = make_weight("w", {2, 3}, values);
  values[3] = 0;
  float first_of_second_row = 0;
  std::memcpy(&first_of_second_row, weight->row(1), sizeof(float));
  EXPECT_EQ(first_of_second_row, 4);
  EXPECT_EQ(weight->row_bytes(), 12);
  EXPECT_THROW(make_weight("w", {2, 4}, values), std::logic_error);
}

}  // namespace
}  // namespace temper
