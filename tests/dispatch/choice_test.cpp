#include <gtest/gtest.h>

#include "dispatch/registry.h"
#include "ops/toy_op.h"

namespace temper {
namespace {

using Strings = std::vector<std::string>;

Op toy(int64_t rows, RowKind kind = RowKind::Prompt) { return {ToyOp{.x = {.shape = {rows, 8}}}, kind}; }

int64_t rows_of(const Op& op) { return op.as<ToyOp>().x.rows(); }

// The largest tile that the rows fill is the fastest, whatever the stages.
const KernelFamily kTiled{
    .op = "toy",
    .name = "tiled",
    .parameters = {{"tile", {16, 32}}, {"stages", {2, 3}}},
    .legal = [](const Op& op, const Config& config) { return config[0] <= rows_of(op); },
    .estimate = [](const Op& op, const Config& config) { return static_cast<double>(rows_of(op)) / config[0]; }};

const KernelFamily kSimple{.op = "toy", .name = "simple", .estimate = [](const Op&, const Config&) { return 3.0; }};

const std::array kBoth = {&kSimple, &kTiled};

Strings candidate_names(const Op& op) {
  Strings names;
  for (const Choice& choice : candidates(op, kBoth)) names.push_back(choice.str());
  return names;
}

TEST(Candidates, AreTheLegalConfigurationsInAFixedOrder) {
  EXPECT_EQ(candidate_names(toy(1)), Strings{"simple()"});
  EXPECT_EQ(candidate_names(toy(32)), (Strings{"simple()", "tiled(tile=16, stages=2)", "tiled(tile=16, stages=3)",
                                               "tiled(tile=32, stages=2)", "tiled(tile=32, stages=3)"}));
}

TEST(CostModelSelector, TakesTheLowestLegalEstimateAndTheFirstOnATie) {
  CostModelSelector selector;
  const auto chosen = [&](int64_t rows) { return selector.select(toy(rows), kBoth).value().choice.str(); };
  EXPECT_EQ(chosen(8), "simple()");
  EXPECT_EQ(chosen(16), "tiled(tile=16, stages=2)");
  EXPECT_EQ(chosen(64), "tiled(tile=32, stages=2)");
  EXPECT_EQ(chosen(96), "simple()");
  EXPECT_FALSE(selector.select(toy(8), std::array{&kTiled}));
}

TEST(ExplainingSelector, LogsEachChoiceOnce) {
  CostModelSelector inner;
  ExplainingSelector selector(inner);
  testing::internal::CaptureStderr();
  for (const int rows : {1, 16, 1}) EXPECT_TRUE(selector.select(toy(rows, RowKind::Decode), kBoth));
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "toy decode F32 rows=1 width=8 -> simple() [cost model]\n"
            "toy decode F32 rows=16 width=8 -> tiled(tile=16, stages=2) [cost model]\n");
}

TEST(Registry, CallsTheChosenFamilysLauncherWithItsConfiguration) {
  Registry<Strings> registry("abacus");
  for (const KernelFamily* family : kBoth) {
    registry.add(*family, [family](Strings& launches, const Op&, const Config& config) {
      launches.push_back(Choice{family, config}.str());
    });
  }
  Strings launches;
  CostModelSelector selector;
  for (const int rows : {64, 1}) registry.record(launches, toy(rows), selector);
  EXPECT_EQ(launches, (Strings{"tiled(tile=32, stages=2)", "simple()"}));
}

TEST(Registry, NamesTheDeviceAndTheProblemThatItCannotRun) {
  Registry<Strings> registry("abacus");
  Strings launches;
  CostModelSelector selector;
  const auto record = [&] { registry.record(launches, toy(8), selector); };
  const std::string expected = "abacus has no kernel for toy prompt F32 rows=8 width=8";
  EXPECT_EQ(message_of<Unsupported>(record), expected);
  registry.add(kTiled, [](Strings&, const Op&, const Config&) { ADD_FAILURE() << "an illegal kernel was launched"; });
  EXPECT_EQ(message_of<Unsupported>(record), expected);
}

}  // namespace
}  // namespace temper
