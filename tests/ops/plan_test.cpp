#include "ops/plan.h"

#include <gtest/gtest.h>

#include "ops/norm.h"
#include "ops/toy_op.h"

namespace temper {
namespace {

TEST(Plan, RecordsOperatorsInOrderWithNewScratchForTheirResults) {
  Plan plan(RowKind::Decode);
  const Value first = plan.add(ToyOp{.x = plan.scratch(DType::F32, {2, 8})});
  const Value second = plan.add(ToyOp{.x = first});
  EXPECT_NE(first.tensor, second.tensor);
  EXPECT_EQ(plan.tensor(second).storage, Storage::Scratch);
  EXPECT_EQ(second.shape, (Shape{2, 8}));

  ASSERT_EQ(plan.ops().size(), 2U);
  const Op& last = plan.ops()[1];
  EXPECT_TRUE(last.is_decode());
  EXPECT_EQ(last.as<ToyOp>().x.tensor, first.tensor);
  EXPECT_EQ(last.operands().writes[0].tensor, second.tensor);
  EXPECT_EQ(last.cost().bytes, 128);
  EXPECT_THROW(last.as<Norm>(), std::logic_error);
}

TEST(Plan, WritesToAGivenResult) {
  Plan plan;
  const Value out = plan.bind(std::make_shared<ToyBuffer>(48), 16, DType::F32, {8});
  EXPECT_EQ(plan.add(ToyOp{.x = plan.scratch(DType::F32, {8}), .out = out}).tensor, out.tensor);
  EXPECT_EQ(plan.tensors().size(), 2U);
  EXPECT_EQ(plan.tensor(out).storage, Storage::Bound);
  EXPECT_EQ(plan.tensor(out).offset_bytes, 16);
}

TEST(Plan, RefusesAnInvalidOperator) {
  Plan plan;
  EXPECT_EQ(message_of([&] { plan.add(ToyOp{}); }), "toy: x is missing");
  EXPECT_EQ(message_of([&] { plan.add(ToyOp{.x = plan.scratch(DType::I32, {8})}); }),
            "toy: x has type I32; it accepts F32");
  EXPECT_TRUE(plan.ops().empty());
}

TEST(Plan, BindsOnlyAlignedMemoryWithinTheBuffer) {
  Plan plan;
  const auto buffer = std::make_shared<ToyBuffer>(64);
  EXPECT_THROW(plan.bind(buffer, 48, DType::F32, {5}), std::logic_error);
  EXPECT_THROW(plan.bind(buffer, 4, DType::F32, {1}), std::logic_error);
  EXPECT_THROW(plan.bind(buffer, -16, DType::F32, {1}), std::logic_error);
}

TEST(Plan, KeepsItsWeightsAlive) {
  Plan plan;
  EXPECT_FALSE(plan.weight(nullptr));
  const Value value = plan.weight(make_weight("w", DType::Q8_0, {2, 32}, std::vector<std::byte>(68)));
  EXPECT_EQ(value.dtype, DType::Q8_0);
  EXPECT_EQ(value.bytes(), 68);
  EXPECT_EQ(plan.tensor(value).storage, Storage::Constant);
  EXPECT_EQ(plan.tensor(value).weight->name, "w");
}

TEST(Value, SlicesKeepTheRowStrideAndAddOffsets) {
  const Value slice = Plan().scratch(DType::F32, {2, 3, 16}).slice_columns(4, 8).slice_columns(2, 6);
  EXPECT_EQ(slice.shape, (Shape{6, 6}));
  EXPECT_EQ(slice.offset, 6);
  EXPECT_EQ(slice.row_stride, 16);
  EXPECT_THROW(slice.slice_columns(1, 6), std::logic_error);
  EXPECT_THROW(slice.reshaped({36}), Error);
}

TEST(Value, ReshapingKeepsTheElements) {
  const Value value = Plan().scratch(DType::F32, {4, 6});
  EXPECT_EQ(value.reshaped({2, 12}).row_stride, 12);
  EXPECT_EQ(message_of([&] { value.reshaped({5, 5}); }), "reshape: cannot view [4, 6] as [5, 5]");
}

TEST(Expect, NamesTheOperandTheFaultAndWhatIsAccepted) {
  const Value value = Plan().scratch(DType::F32, {4, 6}).slice_columns(0, 2);
  const Expect x("toy", "x", value);
  EXPECT_NO_THROW(x.dtype({DType::F16, DType::F32}).rank(2).shape({4, 2}));
  EXPECT_EQ(message_of([&] { x.dtype({DType::F16, DType::BF16}); }), "toy: x has type F32; it accepts F16, BF16");
  EXPECT_EQ(message_of([&] { x.rank(3); }), "toy: x has shape [4, 2]; it must have 3 axes");
  EXPECT_EQ(message_of([&] { x.shape({8}); }), "toy: x has shape [4, 2]; it must be [8]");
  EXPECT_EQ(message_of([&] { x.contiguous(); }), "toy: x must be contiguous");
}

}  // namespace
}  // namespace temper
