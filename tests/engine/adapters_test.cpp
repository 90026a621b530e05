#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "dispatch/devices.h"
#include "engine/benchmark.h"
#include "engine/engine.h"
#include "engine/generator.h"
#include "models/architecture.h"
#include "tiny_checkpoint.h"

namespace temper {
namespace {

// On both ends of the model and on every projection.
Adapter random_adapter(const Checkpoint& base, int64_t rank) {
  std::mt19937 random(rank);
  const auto matrix = [&](const Shape& shape) {
    std::vector<float> values(shape.elements());
    for (float& value : values) value = std::normal_distribution<float>(0, 0.1F)(random);
    return make_weight("factor", shape, values);
  };
  Adapter adapter{.path = "adapter"};
  for (const Weight& tensor : base.tensors) {
    if (tensor->shape.rank() == 2) adapter.matrices[tensor->name] = {matrix({rank, kWidth}), matrix({kWidth, rank}), 2};
  }
  adapter.matrices[std::string(kEmbeddingName)].down = matrix({kVocabulary, rank});
  adapter.matrices[std::string(kHeadName)] = {matrix({rank, kWidth}), matrix({kVocabulary, rank}), 2};
  return adapter;
}

class AdaptersTest : public testing::Test {
 protected:
  using Logits = std::vector<float>;

  // Of every row, for one sequence with each of `choices`, all in one step.
  std::vector<Logits> logits(Engine& on, const std::vector<AdapterScales>& choices, RowKind kind, int64_t rows,
                             int64_t outputs) const {
    std::vector<Sequence> sequences;
    std::vector<StepEntry> entries;
    sequences.reserve(choices.size());
    entries.reserve(choices.size());
    for (const AdapterScales& choice : choices) {
      entries.push_back({&sequences.emplace_back(on.pages(), choice), std::span(text).first(rows), kind, outputs});
    }
    std::vector<Logits> result(choices.size());
    on.step(entries, [&](int64_t output, std::span<const float> row) {
      std::ranges::copy(row, std::back_inserter(result[output / outputs]));
    });
    return result;
  }

  Checkpoint base = tiny_checkpoint();
  std::vector<Adapter> adapters = {random_adapter(base, 3), random_adapter(base, 8)};
  Model model = load_model(base, adapters);
  std::unique_ptr<Backend> backend = open_device("cpu");
  CostModelSelector selector;
  EngineOptions options{.context = 1024, .chunk_rows = 200};
  Engine engine{model, *backend, selector, options};
  std::vector<Token> text = random_tokens(100, kVocabulary, 1);
  AdapterScales first{std::vector<float>{1}};
  AdapterScales second{std::vector<float>{0, 1}};
};

// The last case has more outputs than one run computes, and more rows than a chunk.
TEST_F(AdaptersTest, EachSequenceOfABatchGetsWhatItGetsAlone) {
  const std::vector<AdapterScales> choices = {first, {}, second, AdapterScales({0.5, -1})};
  for (const auto& [kind, rows, outputs] : {std::tuple(RowKind::Decode, 1, 1), std::tuple(RowKind::Decode, 3, 2),
                                            std::tuple(RowKind::Prompt, 9, 1), std::tuple(RowKind::Prompt, 70, 60)}) {
    const std::vector<Logits> together = logits(engine, choices, kind, rows, outputs);
    for (size_t i = 0; i < choices.size(); ++i) {
      EXPECT_EQ(together[i], logits(engine, {choices[i]}, kind, rows, outputs)[0]) << rows << " rows, sequence " << i;
      EXPECT_EQ(std::ranges::count(together, together[i]), 1);
    }
  }
}

TEST_F(AdaptersTest, AnUnusedAdapterChangesNothingOnTheCpu) {
  const Model smaller = load_model(base, std::span(adapters).last(1));
  Engine other(smaller, *backend, selector, options);
  EXPECT_EQ(logits(engine, {second}, RowKind::Decode, 5, 5), logits(other, {first}, RowKind::Decode, 5, 5));
}

TEST_F(AdaptersTest, ACacheServesOnlyTheScalesThatFilledIt) {
  Generator generator(engine, nullptr, nullptr, {.cached_sequences = 8});
  const auto answer = [&](const AdapterScales& scales, const std::vector<Token>& prompt) {
    return generate(generator, {.prompt = prompt, .sampling = {.temperature = 0}, .max_tokens = 8, .adapters = scales});
  };
  Engine other(model, *backend, selector, options);
  Generator fresh(other, nullptr, nullptr, {});
  const std::vector<Token> cold =
      generate(fresh, {.prompt = text, .sampling = {.temperature = 0}, .max_tokens = 8, .adapters = second}).tokens;

  EXPECT_NE(answer(first, text).tokens, cold);
  answer(second, random_tokens(30, kVocabulary, 2));
  const Generation switched = answer(second, text);
  EXPECT_EQ(switched.reused_tokens, 0);
  EXPECT_EQ(switched.tokens, cold);

  const Generation warm = answer(second, text);
  EXPECT_EQ(warm.reused_tokens, 99);
  EXPECT_EQ(warm.tokens, cold);
  EXPECT_EQ(answer(AdapterScales({0, 0.5}), text).reused_tokens, 0);
}

TEST_F(AdaptersTest, ProductsShareTheirGains) {
  const int64_t embedding_columns = 32;
  EXPECT_EQ(std::ssize(model.gain_columns), embedding_columns + 3 * (3 + 8));
}

TEST_F(AdaptersTest, WhatCannotBeAppliedIsRefused) {
  EXPECT_THROW(logits(engine, {AdapterScales({0, 0, 1})}, RowKind::Decode, 1, 1), Error);
  adapters[0].matrices["blk.0.attn_norm.weight"] = adapters[0].matrices.begin()->second;
  EXPECT_THROW(load_model(base, adapters), Error);
}

TEST(AdapterScalesTest, EqualEffectsAreEqual) {
  EXPECT_EQ(AdapterScales({-0.0F, 2, 0}), AdapterScales({0, 2}));
  EXPECT_EQ(AdapterScales({0, 0}), AdapterScales());
  EXPECT_NE(AdapterScales({2, 0}), AdapterScales({0, 2}));
  EXPECT_THROW(AdapterScales({1, NAN}), Error);
  EXPECT_THROW(AdapterScales({-10'001}), Error);
}

}  // namespace
}  // namespace temper
