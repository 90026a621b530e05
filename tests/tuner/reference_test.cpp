// The operators' references and validation, against values worked out from their definitions.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "ops/linear.h"
#include "ops/matmul.h"
#include "ops/sample.h"
#include "ops/softmax.h"
#include "tuner/cases/suites.h"
#include "tuner/reference_backend.h"

namespace temper {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pointwise;
using testing::ThrowsMessage;
using Floats = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

auto near(const std::vector<double>& expected) { return Pointwise(DoubleNear(1e-6), expected); }

class Reference : public testing::Test {
 protected:
  Value input(const Shape& shape, const Floats& values, DType dtype = DType::F32) {
    return workload_.input(dtype, shape, values);
  }

  Value counting(const Shape& shape) {
    Floats values(shape.elements());
    std::iota(values.begin(), values.end(), 0.0F);
    return input(shape, values);
  }

  template <class T>
  std::vector<double> result(T op) {
    workload_.add_checked(op);
    const Plan plan = workload_.plan_on(*backend_);
    CostModelSelector selector;
    backend_->compile(plan, selector)->run();
    return view_of(plan).all(op.out);
  }

  template <class T>
  void expect_refusal(const T& op, const std::string& words) {
    EXPECT_THAT([&] { Plan().add(op); }, ThrowsMessage<Error>(HasSubstr(words)));
  }

  // The tokens that 300 seeds draw from probabilities 0.1, 0.4, 0.3 and 0.2.
  std::set<double> drawn(SampleRule rule) {
    Floats logits;
    std::vector<SampleRule> rules;
    for (rule.seed = 0; rule.seed < 300; ++rule.seed) {
      for (const float share : {0.1F, 0.4F, 0.3F, 0.2F}) logits.push_back(std::log(share));
      rules.push_back(rule);
    }
    const std::vector<double> tokens =
        result(Sample{.logits = input({300, 4}, logits),
                      .rules = workload_.records(rules),
                      .adjustments = workload_.records(std::vector{LogitAdjustment{1, 1, -kInfinity}}),
                      .masks = workload_.records(std::vector<uint32_t>{0b1001}),
                      .top_tokens = workload_.output(DType::I32, {300, kMaxTopTokens}),
                      .logprobs = workload_.output(DType::F32, {300, 1 + kMaxTopTokens})});
    return {tokens.begin(), tokens.end()};
  }

  Workload workload_{RowKind::Prompt, 0};
  std::unique_ptr<Backend> backend_ = make_reference_backend();
};

TEST_F(Reference, SoftmaxScalesThenMasks) {
  const float ln3 = std::log(3.0F);
  const Value x = input({2, 3}, {0, 2 * ln3, 9, 2 * ln3, 2 * ln3, 9});
  const Value mask = input({1, 3}, {0, 0, -kInfinity}, DType::F16);
  EXPECT_THAT(result(Softmax{.x = x, .scale = 0.5F, .mask = mask}), near({0.25, 0.75, 0, 0.5, 0.5, 0}));
  EXPECT_THAT(result(Softmax{.x = input({2}, {0, ln3}), .log = true}), near({std::log(0.25), std::log(0.75)}));
}

TEST_F(Reference, SoftmaxOfExtremeRows) {
  const Value masked = input({2}, {-kInfinity, -kInfinity});
  EXPECT_THAT(result(Softmax{.x = masked}), Each(0));
  EXPECT_THAT(result(Softmax{.x = masked, .log = true}), Each(-kInfinity));
  EXPECT_THAT(result(Softmax{.x = input({2}, {-1e5F, -1e5F})}), Each(0.5));
  EXPECT_THAT(result(Softmax{.x = input({2, 2}, {1, kNan, kInfinity, 1})}), Each(IsNan()));
  EXPECT_THAT(result(Softmax{.x = input({4096}, Floats(4096), DType::F16)}), Each(1.0 / 4096));
}

TEST_F(Reference, ReduceOverAnyAxes) {
  const Value x = counting({2, 3, 2});
  EXPECT_THAT(result(Reduce{x, {0, -1}, ReduceKind::Sum}), ElementsAre(14, 22, 30));
  EXPECT_THAT(result(Reduce{x, {1}, ReduceKind::Mean}), ElementsAre(2, 3, 8, 9));
  EXPECT_THAT(result(Reduce{x, {2, 0}, ReduceKind::ArgMax}), ElementsAre(3, 3, 3));
  EXPECT_THAT(result(Reduce{x, {0, 1, 2}, ReduceKind::Max}), ElementsAre(11));
  EXPECT_THAT(result(Reduce{input({4096, 2}, Floats(8192, 1), DType::F16), {0}}), Each(4096));
  EXPECT_THAT(result(Reduce{input({65520}, Floats(65520, 1), DType::F16), {0}, ReduceKind::Mean}), ElementsAre(1));
}

TEST_F(Reference, ReduceTakesTheFirstTieOrNan) {
  const Value x = input({2, 4}, {3, 1, 1, 3, 0, kNan, -9, kNan});
  EXPECT_THAT(result(Reduce{x, {1}, ReduceKind::ArgMin}), ElementsAre(1, 1));
  EXPECT_THAT(result(Reduce{x, {1}, ReduceKind::ArgMax}), ElementsAre(0, 1));
  EXPECT_THAT(result(Reduce{x, {1}, ReduceKind::Min}), ElementsAre(1, IsNan()));
}

TEST_F(Reference, MatmulBroadcastsBothOperands) {
  EXPECT_THAT(result(Matmul{counting({2, 2}), counting({3, 2})}), ElementsAre(1, 3, 5, 3, 13, 23));
  EXPECT_THAT(result(Matmul{input({2, 1, 1, 1}, {1, 10}), input({3, 1, 1}, {2, 3, 4})}),
              ElementsAre(2, 3, 4, 20, 30, 40));
}

TEST_F(Reference, SampleFiltersInOrder) {
  EXPECT_THAT(drawn({.temperature = 1, .top_p = 1}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(drawn({.temperature = 1, .top_k = 3, .top_p = 1}), ElementsAre(1, 2, 3));
  EXPECT_THAT(drawn({.temperature = 9, .top_p = 0.75F}), ElementsAre(1, 2, 3));
  EXPECT_THAT(drawn({.temperature = 9, .top_k = 3, .top_p = 0.75F}), ElementsAre(1, 2));  // 0.7 of 0.9 is enough.
  EXPECT_THAT(drawn({.temperature = 9, .top_p = 1, .min_p = 0.6F}), ElementsAre(1, 2));
  EXPECT_THAT(drawn({.temperature = 0, .top_p = 1, .adjustment_count = 1}), ElementsAre(2));
  EXPECT_THAT(drawn({.temperature = 9, .top_k = 2, .top_p = 1, .mask_words = 1}), ElementsAre(0, 3));
}

TEST_F(Reference, RefusalsNameTheOperand) {
  const Value x = counting({2, 3});
  expect_refusal(Softmax{.x = x, .mask = counting({4})}, "mask of shape [4] does not repeat to fill x of shape [2, 3]");
  expect_refusal(Softmax{.x = workload_.records(std::vector{1})}, "x has type I32; it accepts F32, F16, BF16");
  expect_refusal(Reduce{x, {2}}, "has no axis 2");
  expect_refusal(Reduce{x, {1, -1}}, "listed twice");
  expect_refusal(Matmul{x, counting({3, 2})}, "a has shape [2, 3] and b has [3, 2]");
  expect_refusal(Matmul{counting({2, 1, 1}), counting({3, 1, 1})}, "do not broadcast");
  expect_refusal(Norm{.x = x, .gain = counting({2})}, "gain has shape [2]; it must be [3]");
  expect_refusal(Linear{.x = x, .projections = {{counting({4, 2})}}}, "weight has shape [4, 2]; it must be [4, 3]");
  expect_refusal(Linear{.x = x, .projections = {{counting({4, 3})}}, .gated = true}, "gating takes 2 projections");
}

}  // namespace
}  // namespace temper
