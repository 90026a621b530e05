#include <gmock/gmock.h>

#include "fake_gpus.h"
#include "ops/attention.h"
#include "support/errors.h"

namespace temper {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

constexpr int64_t kAmple = FakeMachine::kAmple;
const EngineOptions kSmall{.context = 256, .chunk_rows = 128};

const Model& model() {
  static const Model shared = tiny_mixture();
  return shared;
}

// One letter a layer, and last the output: the GPU's number, or 'c'.
std::string layers_of(const FakeMachine& machine, const PlacementRequest& request,
                      const EngineOptions& options = kSmall) {
  const PlacedModel placed = machine.place(model(), request, options);
  std::string letters;
  for (const int device : placed.placement().layers) letters += machine.devices->id(device)[0];
  return letters;
}

int64_t whole_model_bytes(const EngineOptions& options = kSmall) {
  const FakeMachine machine({kAmple});
  const DeviceMap placement = machine.place(model(), {}, options).placement();
  return Survey(model(), options).needs(placement, *machine.devices)[1].total();
}

TEST(Placement, GpuLayersCountBackFromTheOutput) {
  EXPECT_EQ(layers_of(FakeMachine({kAmple}), {.gpu_layers = 0}), "ccccccc");
  EXPECT_EQ(layers_of(FakeMachine({kAmple}), {.gpu_layers = 1}), "cccccc0");
  EXPECT_EQ(layers_of(FakeMachine({kAmple}), {.gpu_layers = kLayers}), "c000000");
  EXPECT_EQ(layers_of(FakeMachine({kAmple}), {.gpu_layers = 99}), "0000000");
}

TEST(Placement, LayersAreDealtByShareOrByFreeMemory) {
  EXPECT_EQ(layers_of(FakeMachine({kAmple, kAmple}), {.shares = {3, 1}}), "0000001");
  EXPECT_EQ(layers_of(FakeMachine({kAmple, kAmple}), {.shares = {1, 1}, .gpu_layers = 4}), "ccc0011");
  EXPECT_EQ(layers_of(FakeMachine({kAmple, kAmple, kAmple}), {.shares = {0, 1}}), "1111111");
  EXPECT_EQ(layers_of(FakeMachine({kAmple, 2 * kAmple}), {}), "0001111");
  EXPECT_ERROR(layers_of(FakeMachine({kAmple, kAmple}), {.shares = {0, 0, 1}}), "no share");
}

TEST(Placement, AModelThatFitsOneGpuRunsOnItDirectlyAndOpensNoOther) {
  const FakeMachine machine({kAmple, kAmple});
  const PlacedModel placed = machine.place(model(), {.preferred_gpu = "1"}, kSmall);
  EXPECT_EQ(placed.device().backend, machine.gpus.at("1"));
  EXPECT_EQ(machine.gpus.size(), 1);
  EXPECT_EQ(machine.host, nullptr);

  const int64_t most = whole_model_bytes() * 3 / 4;
  EXPECT_EQ(layers_of(FakeMachine({most, most}), {.preferred_gpu = "1"}), "0000111");
}

TEST(Placement, TheFirstRuleWinsAndIdleOnesWarn) {
  const PlacementRequest request{.shares = {1, 0},
                                 .rules = {rule(R"(blk\.[12]\..*_exps)", "1"), rule("_exps", "cpu"),
                                           rule("up_exps", "0"), rule("nothing", "cpu")}};
  testing::internal::CaptureStderr();
  const std::vector<std::string> report = FakeMachine({kAmple, kAmple}).place(model(), request, kSmall).report();
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_THAT(report, ElementsAre(EndsWith(": token_embd; ffn_down_exps, ffn_gate_exps, ffn_up_exps of layers 0, 3-5"),
                                  EndsWith(": layers 0-5; output"), EndsWith("ffn_up_exps of layers 1-2")));
  EXPECT_THAT(warnings, HasSubstr("up_exps has no effect"));
  EXPECT_THAT(warnings, HasSubstr("nothing matches no tensor"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 2);
}

TEST(Placement, MatricesOfOneProductMoveTogether) {
  const PlacedModel placed =
      FakeMachine({kAmple}).place(model(), {.rules = {rule(R"(blk\.3\.ffn_up)", "cpu")}}, kSmall);
  EXPECT_THAT(placed.report()[0], EndsWith("token_embd; ffn_gate_exps, ffn_up_exps of layer 3"));
}

TEST(Placement, ExpertsLeaveBeforeLayers) {
  const auto on_host = [](int64_t gpu_bytes) {
    const PlacedModel placed = FakeMachine({gpu_bytes}).place(model(), {.lend_weights = false}, kSmall);
    placed.fit(kSmall);
    return placed.report()[0];
  };
  const int64_t whole = whole_model_bytes();
  EXPECT_THAT(on_host(whole), testing::StartsWith("0 holds"));
  EXPECT_THAT(on_host(whole - 2 * kLayerExpertBytes + 300'000), EndsWith("ffn_up_exps of layers 0-1"));
  EXPECT_THAT(on_host(whole - 6 * kLayerExpertBytes + 300'000),
              EndsWith(": token_embd; ffn_down_exps, ffn_gate_exps, ffn_up_exps of layers 0-5"));
  EXPECT_THAT(on_host(whole - 6 * kLayerExpertBytes - 200'000), HasSubstr(": layers 0-"));
  EXPECT_THAT(on_host(0), EndsWith(": layers 0-5; output; token_embd"));
}

TEST(Placement, WhateverTheGpusHaveTheFittedModelFits) {
  const int64_t whole = whole_model_bytes();
  for (int64_t bytes = 0; bytes < whole; bytes += whole / 13) {
    EXPECT_NO_THROW(FakeMachine({bytes, bytes / 3}).place(model(), {}, kSmall).fit(kSmall)) << bytes;
  }
}

TEST(Placement, TheDefaultContextIsCutBeforeWeightsMove) {
  const EngineOptions options{.chunk_rows = 128};
  const FakeMachine machine({whole_model_bytes({.context = 8192, .chunk_rows = 128}) + 1000});
  const PlacedModel placed = machine.place(model(), {}, options);
  EXPECT_EQ(placed.report().size(), 1);
  EXPECT_EQ(placed.fit(options).context, 8192);
}

TEST(Placement, ADraftModelKeepsItsRoom) {
  const FakeMachine machine({whole_model_bytes() + 4 * kLayerExpertBytes});
  const auto draft = std::make_shared<const PlacedModel>(machine.place(model(), {}, kSmall));
  EXPECT_EQ(draft->report().size(), 1);
  const PlacedModel target(model(), machine.devices, {.gpus = {"0"}, .lend_weights = false}, kSmall, draft);
  EXPECT_THAT(target.report()[0], EndsWith("ffn_up_exps of layers 0-3"));
}

TEST(Placement, ARefusalSaysHowMuchAndWhatToChange) {
  const auto fit = [](const FakeMachine& machine, const PlacementRequest& request, const EngineOptions& options) {
    return machine.place(model(), request, options).fit(options);
  };
  EXPECT_ERROR(fit(FakeMachine({4'000'000}), {.gpu_layers = 99}, kSmall),
               "and has 4.0 MB free; move weights to the host");
  EXPECT_ERROR(fit(FakeMachine({kAmple}), {}, {.context = 1 << 24}), "a cache of 16777216 tokens 25.77 GB");
  EXPECT_ERROR(fit(FakeMachine({}, 4'000'000), {.map_weights = false}, kSmall), "leave out --no-mmap");
}

TEST(Placement, WeightsBeyondTheHostsMemoryStayInTheFile) {
  for (const int64_t bytes : {kAmple, int64_t{4'000'000}}) {
    const FakeMachine machine({}, bytes);
    machine.place(model(), {}, kSmall).fit(kSmall);
    EXPECT_EQ(machine.host->holding, bytes == kAmple ? HostDevice::Weights::Repacked : HostDevice::Weights::InFile);
  }
}

// Of a prompt whose last chunk has more outputs than one plan gives, and then of some decode rows.
std::vector<float> logits_of(const PlacedModel& placed) {
  const EngineOptions options = placed.fit({.context = 256, .chunk_rows = 160});
  Engine engine(model(), *placed.device().backend, *placed.device().selector, options);
  Sequence sequence = engine.new_sequence();
  std::vector<Token> tokens(170);
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<Token>(i * 7 % kVocabulary);
  std::vector<float> all;
  const LogitsReader keep = [&](int64_t, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
  engine.step({&sequence, tokens, RowKind::Prompt, 150}, keep);
  for (const size_t rows : {1, 3}) all.push_back(engine.step({&sequence, std::span(tokens).first(rows)}, keep)[0]);
  return all;
}

TEST(SplitBackend, NoPlacementChangesABit) {
  const std::vector<float> whole = logits_of(FakeMachine({}).place(model(), {}, kSmall));
  const std::vector<PlacementRequest> requests = {
      {},
      {.gpu_layers = 3},
      {.rules = {rule("_exps", "cpu")}},
      {.rules = {rule("down_exps", "cpu"), rule("up_exps", "2"), rule("gate_inp", "1")}, .lend_weights = false},
      {.rules = {rule("_norm", "cpu"), rule("attn_k", "1"), rule("^output", "0"), rule("token_embd", "2")}}};
  for (const PlacementRequest& request : requests) {
    EXPECT_TRUE(logits_of(FakeMachine({kAmple, kAmple, kAmple}).place(model(), request, kSmall)) == whole)
        << &request - requests.data();
  }
}

TEST(SplitBackend, AttentionStaysWithItsLayerAndExpertsCrossTwice) {
  const FakeMachine machine({kAmple});
  const PlacedModel placed = machine.place(model(), {.gpu_layers = 5, .rules = {rule("_exps", "cpu")}}, kSmall);
  const Engine engine(model(), *placed.device().backend, *placed.device().selector, kSmall);
  EXPECT_EQ(machine.host->compiled[Attention::kName], 2);
  EXPECT_EQ(machine.gpus.at("0")->compiled[Attention::kName], 4);
  EXPECT_EQ(machine.host->compiled[ExpertsDown::kName], kLayers);
  EXPECT_EQ(machine.gpus.at("0")->segments, 4 + 1);
}

TEST(SplitBackend, OnlyALongPromptBorrowsTheHostsWeights) {
  const FakeMachine machine({kAmple});
  const PlacedModel placed = machine.place(model(), {.rules = {rule("_exps", "cpu")}}, kSmall);
  Engine engine(model(), *placed.device().backend, *placed.device().selector, kSmall);
  Sequence sequence = engine.new_sequence();
  const std::vector<Token> tokens(128);
  engine.step({&sequence, std::span(tokens).first(4), RowKind::Prompt});
  engine.step({&sequence, std::span(tokens).first(16), RowKind::Decode});
  EXPECT_EQ(machine.gpus.at("0")->borrowed, 0);
  engine.step({&sequence, tokens, RowKind::Prompt});
  EXPECT_EQ(machine.gpus.at("0")->borrowed, 3 * (kLayers - 1));  // The last layer's experts see one row.
}

}  // namespace
}  // namespace temper
