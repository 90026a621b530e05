// The operators' C and C++ faces. tests/e2e/test_python_ops.py checks their results in depth.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "temper/temper.hpp"

namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;

class Ops : public testing::Test {
 protected:
  // The message of a call that must be refused.
  std::string refusal(const temper_tensor* given, void* stream = nullptr) {
    EXPECT_EQ(temper_ops_softmax(cpu.handle(), given, nullptr, &result, stream), TEMPER_INVALID_ARGUMENT);
    return temper_last_error();
  }

  temper::ops::Device cpu{"cpu", {.threads = 1}};
  alignas(16) std::array<float, 6> x = {1, 2, 3, 6, 5, 4};
  alignas(16) std::array<float, 6> out{};
  std::array<int64_t, 2> shape = {2, 3};
  temper_tensor input{x.data(), TEMPER_F32, 2, shape.data(), nullptr};
  temper_tensor result{out.data(), TEMPER_F32, 2, shape.data(), nullptr};
};

TEST_F(Ops, NullOptionsAndStridesAreTheDefaults) {
  ASSERT_EQ(temper_ops_softmax(cpu.handle(), &input, nullptr, &result, nullptr), TEMPER_OK);
  EXPECT_THAT(out[0], FloatNear(1 / (1 + std::exp(1.0F) + std::exp(2.0F)), 1e-6F));

  const std::array<float, 6> with_null = std::exchange(out, {});
  temper_softmax_options options;
  temper_softmax_options_init(&options, sizeof options);
  ASSERT_EQ(temper_ops_softmax(cpu.handle(), &input, &options, &result, nullptr), TEMPER_OK);
  EXPECT_EQ(out, with_null);
}

TEST_F(Ops, AnOptionIsPartOfWhatIsCompiled) {
  const temper::ops::Tensor in(x.data(), TEMPER_F32, {6});
  const temper::ops::Tensor to(out.data(), TEMPER_F32, {6});
  cpu.softmax(in, to);
  cpu.softmax(in, to, {.scale = 0});
  EXPECT_FLOAT_EQ(out[0], 1.0F / 6);
  cpu.softmax(in, to, {.scale = 0, .log = true});
  EXPECT_FLOAT_EQ(out[0], -std::log(6.0F));
}

TEST_F(Ops, MultipliesAndReducesViews) {
  cpu.matmul({x.data(), TEMPER_F32, {2, 3}}, {x.data(), TEMPER_F32, {3, 2}, {1, 3}}, {out.data(), TEMPER_F32, {2, 2}});
  EXPECT_THAT(out, ElementsAre(14, 28, 28, 77, 0, 0));

  std::array<int32_t, 2> indices{};
  cpu.reduce({&x[2], TEMPER_F32, {2, 3}, {3, -1}}, TEMPER_REDUCE_ARGMAX, std::array{-1},
             {indices.data(), TEMPER_I32, {2}});
  EXPECT_THAT(indices, ElementsAre(0, 2));
}

TEST_F(Ops, AMatrixOutlivesItsBytesAndItsDevice) {
  const temper::ops::QuantizedMatrix matrix = [&] {
    const std::vector<float> weights(x.begin(), x.end());
    return temper::ops::QuantizedMatrix(temper::ops::Device("cpu"), "F32", 2, 3, std::as_bytes(std::span(weights)));
  }();
  matrix.multiply({x.data(), TEMPER_F32, {3}}, {out.data(), TEMPER_F32, {2}});
  EXPECT_THAT(out, ElementsAre(14, 28, 0, 0, 0, 0));
}

TEST_F(Ops, ABadTensorIsNamed) {
  const auto changed = [&](auto field, auto value) {
    temper_tensor bad = input;
    bad.*field = value;
    return refusal(&bad);
  };
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(refusal(nullptr), "softmax: x is null");
  EXPECT_THAT(changed(&temper_tensor::data, nullptr), HasSubstr("the data of x is null"));
  EXPECT_THAT(changed(&temper_tensor::data, reinterpret_cast<char*>(x.data()) + 2), HasSubstr("not aligned"));
  EXPECT_THAT(changed(&temper_tensor::dtype, 256), HasSubstr("unknown type 256"));
  EXPECT_THAT(changed(&temper_tensor::rank, -1), HasSubstr("-1 axes"));
  EXPECT_THAT(changed(&temper_tensor::shape, nullptr), HasSubstr("the shape of x is null"));
  EXPECT_THAT(changed(&temper_tensor::shape, std::array{kHuge, kHuge}.data()), HasSubstr("more than"));
  EXPECT_THAT(changed(&temper_tensor::strides, std::array{-kHuge - 1, kHuge}.data()), HasSubstr("a stride of"));
  EXPECT_THAT(refusal(&input, &input), HasSubstr("the CPU has no streams"));
  EXPECT_THAT(out, testing::Each(0));
}

TEST(OpsDevice, IsRefusedByName) {
  for (const char* name : {"", "metal", "cpu:1", "cpu:", "cuda:-1", "cuda:0x", "cuda:999"}) {
    temper_ops* ops = nullptr;
    EXPECT_EQ(temper_ops_open(name, nullptr, &ops), TEMPER_INVALID_ARGUMENT);
    EXPECT_THAT(temper_last_error(), HasSubstr(name));
    EXPECT_EQ(ops, nullptr);
  }
}

}  // namespace
