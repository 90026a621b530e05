#include "engine/engine.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "dispatch/devices.h"
#include "engine/benchmark.h"
#include "engine/invariance.h"
#include "engine/placement/fit.h"
#include "models/architecture.h"
#include "ops/norm.h"
#include "tiny_checkpoint.h"

namespace temper {
namespace {

// The reference back end, padding rows as a GPU's does, and open to inspection and sabotage.
class TestBackend final : public Backend {
 public:
  int compiled = 0;
  int allocated = 0;
  int64_t free_bytes = int64_t{1} << 32;
  int64_t faulty_rows = 0;  // Plans of this width get another epsilon.

  const DeviceInfo& device() const override { return inner_->device(); }
  int64_t free_memory_bytes() const override { return free_bytes; }
  Limits measure_limits() override { return {}; }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return inner_->reserve(bytes); }
  int64_t padded_rows(int64_t rows, RowKind) const override { return (rows + 3) / 4 * 4; }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override {
    ++allocated;
    return inner_->allocate(bytes);
  }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    ++compiled;
    for (const Op& op : plan.ops()) {
      if (op.is<Norm>() && op.as<Norm>().x.rows() == faulty_rows) const_cast<Norm&>(op.as<Norm>()).epsilon *= 1.1F;
    }
    return inner_->compile(plan, selector);
  }

 private:
  std::unique_ptr<Backend> inner_ = open_device("reference");
};

// PlacedModel::fit, for a model that lies whole on one device.
EngineOptions fit_to_device(const Model& model, Backend& backend, const EngineOptions& options) {
  const std::shared_ptr<Backend> unowned(std::shared_ptr<void>(), &backend);
  const auto devices = std::make_shared<DeviceSet>([&](const std::string&) { return OpenedDevice{unowned}; });
  PlacementRequest request{.gpu_layers = kEveryLayer};
  if (const std::string& id = backend.device().id; id != "cpu") request.gpus = {id};
  return PlacedModel(model, devices, request, options).fit(options);
}

class EngineTest : public testing::Test {
 protected:
  Engine start(int64_t context, int64_t chunk_rows = 0) {
    return {model, backend, selector, fit_to_device(model, backend, {.context = context, .chunk_rows = chunk_rows})};
  }

  // Of the last `outputs` rows. The drawn tokens must be their largest.
  static std::vector<float> logits(Engine& engine, Sequence& sequence, std::span<const Token> tokens, int64_t outputs) {
    std::vector<float> all(outputs * kVocabulary);
    std::vector<Token> largest(outputs);
    const auto drawn = engine.step({&sequence, tokens, RowKind::Prompt, outputs}, [&](int64_t output, auto row) {
      std::ranges::copy(row, all.begin() + output * kVocabulary);
      largest[output] = std::ranges::max_element(row) - row.begin();
    });
    EXPECT_TRUE(std::ranges::equal(drawn, largest));
    return all;
  }

  Model model = load_model(tiny_checkpoint());
  TestBackend backend;
  CostModelSelector selector;
  std::vector<Token> text = random_tokens(200, kVocabulary, 1);
};

TEST_F(EngineTest, ChunksSlicesAndSharedPagesLeaveLogitsAlone) {
  Engine whole = start(512);
  Sequence first = whole.new_sequence();
  const std::vector<float> expected = logits(whole, first, text, 200);
  const auto last = [&](int64_t rows) { return std::vector(expected.end() - rows * kVocabulary, expected.end()); };

  Sequence forked = first.fork(150);
  EXPECT_EQ(logits(whole, forked, std::span(text).subspan(128), 3), last(3));
  first.truncate(0);
  EXPECT_EQ(logits(whole, first, text, 131), last(131));

  Engine chunked = start(200, 37);
  Sequence second = chunked.new_sequence();
  EXPECT_EQ(logits(chunked, second, text, 50), last(50));
}

TEST_F(EngineTest, DecodingNeitherCompilesNorAllocates) {
  Engine engine = start(128);
  Sequence sequence = engine.new_sequence();
  const int allocated = backend.allocated;
  for (const Token& token : std::span(text).first(70)) engine.step({.sequence = &sequence, .tokens = {&token, 1}});
  EXPECT_EQ(backend.compiled, 1);
  EXPECT_EQ(backend.allocated, allocated);
}

TEST_F(EngineTest, AFailedStepChangesNothing) {
  Engine engine = start(128);
  Sequence first = engine.new_sequence();
  Sequence second = engine.new_sequence();
  const std::span<const Token> tokens = std::span(text).first(65);
  const StepEntry entries[] = {{&first, tokens, RowKind::Prompt}, {&second, tokens, RowKind::Prompt}};
  EXPECT_THROW(engine.step(entries), Error);
  EXPECT_THROW(engine.step(entries[0], [](int64_t, std::span<const float>) { fail("the disk is full"); }), Error);
  EXPECT_EQ(first.length(), 0);
  EXPECT_EQ(engine.pages().free_pages(), 2);
}

TEST_F(EngineTest, OnlyTheDefaultContextIsCutToFit) {
  EXPECT_EQ(fit_to_device(model, backend, {}).context, 100000);
  backend.free_bytes = 30'000'000;
  const int64_t context = fit_to_device(model, backend, {}).context;
  EXPECT_LT(pages_for(context) * kv_page_bytes(model, {}) + model.weight_bytes, backend.free_bytes);
  EXPECT_GT(context, 10000);
  EXPECT_THROW(fit_to_device(model, backend, {.context = 100000}), OutOfMemory);
  backend.free_bytes = model.weight_bytes;
  EXPECT_THROW(fit_to_device(model, backend, {}), OutOfMemory);
}

TEST_F(EngineTest, CostCountsWeightsAndCacheOnce) {
  const Engine engine = start(1024);
  const double bytes = engine.cost(RowKind::Decode, 1, 1, 1024).bytes;
  const auto expected = static_cast<double>(model.weight_bytes + 16 * kv_page_bytes(model, {}));
  EXPECT_NEAR(bytes, expected, expected * 0.005);
}

TEST_F(EngineTest, TheInvarianceCheckFindsAWidthThatRoundsDifferently) {
  backend.faulty_rows = 20;
  const int64_t depths[] = {kShallowDepth};
  Engine engine = start(invariance_context(depths));
  std::vector<std::string> failed;
  for (const InvarianceCase& result : check_invariance(engine, depths)) {
    if (!result.failure.empty()) failed.push_back(result.name);
  }
  EXPECT_EQ(failed, std::vector<std::string>{"at depth 57, among 17 sequences"});
}

}  // namespace
}  // namespace temper
