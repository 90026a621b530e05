#include "engine/generator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "dispatch/devices.h"
#include "engine/benchmark.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/ngram_drafter.h"
#include "models/architecture.h"
#include "tiny_checkpoint.h"

namespace temper {
namespace {

using Replies = std::map<std::pair<size_t, int>, std::vector<Token>>;  // By request and completion.

class GeneratorTest : public testing::Test {
 protected:
  // Requests of every kind: the third has a constraint that depends on the last token, and two completions.
  std::vector<Request> mixed_requests() {
    std::vector<Request> requests;
    for (uint32_t i = 0; i < 5; ++i) {
      requests.push_back({.prompt = random_tokens(10 + 30 * i, kVocabulary, i % 2),
                          .sampling = {.temperature = 0.5F * static_cast<float>(i), .seed = i},
                          .max_tokens = 100});
    }
    requests[1].sampling.frequency_penalty = 1;
    requests[2].completions = 2;
    requests[2].sampling.allowed = [this](std::span<const Token> history) {
      mask.assign(3, history.back() % 2 == 0 ? 0xAAAAAAAAU : 0x55555555U);
      return std::span<const uint32_t>(mask);
    };
    return requests;
  }

  static Replies run(Generator& generator, std::vector<Request> requests) {
    Replies replies;
    Replies streamed;
    for (size_t i = 0; i < requests.size(); ++i) {
      requests[i].on_token = [&, i](int n, Token token, std::string_view) { streamed[{i, n}].push_back(token); };
      requests[i].on_finish = [&, i](int n, const Generation& reply) { replies[{i, n}] = reply.tokens; };
      generator.submit(requests[i]);
    }
    while (!generator.idle()) generator.step();
    EXPECT_EQ(streamed, replies);
    EXPECT_EQ(generator.statistics().pages_in_use, 0);
    return replies;
  }

  Replies one_at_a_time() {
    Generator generator(engine, nullptr, nullptr, {.cached_sequences = 0});
    return run(generator, mixed_requests());
  }

  Model model = load_model(tiny_checkpoint());
  std::unique_ptr<Backend> backend = open_device("cpu", {.threads = 1});
  CostModelSelector selector;
  EngineOptions options{.context = 512, .chunk_rows = 64, .kv_types = {DType::Q8_0, DType::Q4_0}};
  Engine engine{model, *backend, selector, options};
  std::vector<uint32_t> mask;
};

TEST_F(GeneratorTest, ABatchThatOutgrowsThePoolGivesTheSameRepliesWithEachDrafter) {
  const Replies expected = one_at_a_time();
  EXPECT_NE(expected.at({2, 0}), expected.at({2, 1}));
  const std::vector<Token>& constrained = expected.at({2, 0});
  EXPECT_EQ(std::ranges::adjacent_find(constrained, [](Token a, Token b) { return a % 2 == b % 2; }),
            constrained.end());

  // The same weights with another cache: mostly right, and sometimes wrong.
  Engine draft_engine(model, *backend, selector, {.context = 512, .chunk_rows = 64});
  ModelDrafter model_drafter(draft_engine, kVocabulary, 6, 4);
  NgramDrafter ngram_drafter(kVocabulary);
  for (Drafter* drafter : std::initializer_list<Drafter*>{nullptr, &model_drafter, &ngram_drafter}) {
    for (const DraftBounds bounds : {DraftBounds{}, DraftBounds{4, 4}, DraftBounds{15, 15}}) {
      Generator generator(
          engine, nullptr, drafter,
          {.sequences = 6, .cached_sequences = 4, .draft_bounds = bounds, .overlap = bounds.least == 4});
      EXPECT_EQ(run(generator, mixed_requests()), expected);
      const GeneratorStatistics statistics = generator.statistics();
      EXPECT_EQ(statistics.generated_tokens, 600);
      if (drafter == nullptr) {
        EXPECT_GT(statistics.preemptions, 0);
      } else if (bounds.least > 0) {
        EXPECT_GT(statistics.accepted_tokens, drafter == &model_drafter ? 200 : 0);
        EXPECT_LT(statistics.accepted_tokens, statistics.drafted_tokens);
      }
    }
  }
  EXPECT_EQ(engine.pages().free_pages(), engine.pages().capacity());
}

TEST_F(GeneratorTest, CallbacksMayCancelSubmitAndThrow) {
  for (const bool overlap : {false, true}) {
    Generator generator(engine, nullptr, nullptr, {.sequences = 4, .overlap = overlap});
    std::vector<Generation> replies(3);
    const auto request = [&](size_t slot, std::function<void()> on_third_token) {
      return Request{.prompt = {1, 2, 3},
                     .max_tokens = 10,
                     .on_token =
                         [=, count = 0](int, Token, std::string_view) mutable {
                           if (++count == 3) on_third_token();
                         },
                     .on_finish = [&replies, slot](int, const Generation& reply) { replies[slot] = reply; }};
    };
    const RequestId first = generator.submit(request(0, [&] {
      generator.cancel(0);
      generator.submit(request(2, [] {}));
    }));
    ASSERT_EQ(first, 0);
    generator.submit(request(1, [] { fail("the pipe is broken"); }));
    while (!generator.idle()) generator.step();
    EXPECT_EQ(std::pair(replies[0].finish, replies[0].tokens.size()), std::pair(Finish::Cancelled, size_t{3}));
    EXPECT_EQ(std::pair(replies[1].finish, replies[1].error),
              std::pair(Finish::Failed, std::string("the pipe is broken")));
    EXPECT_EQ(std::pair(replies[2].finish, replies[2].tokens.size()), std::pair(Finish::Length, size_t{10}));
  }
}

TEST_F(GeneratorTest, BadRequestsAndFailedStepsLeaveItUsable) {
  Generator generator(engine, nullptr, nullptr, {});
  EXPECT_THROW(generator.submit({.prompt = {kVocabulary}}), Error);
  EXPECT_THROW(generator.submit({.prompt = std::vector<Token>(513), .completions = 2}), Error);
  EXPECT_THROW(generator.submit({.prompt = {1}, .sampling = {.top_p = 2}}), Error);
  EXPECT_THROW(generator.submit({.prompt = {1}, .adapters = AdapterScales({1})}), Error);
  EXPECT_TRUE(generator.idle());

  Request failing{.prompt = {1}};
  failing.sampling.allowed = [](std::span<const Token>) -> std::span<const uint32_t> { fail("no mask"); };
  EXPECT_THROW(generate(generator, failing), Error);
  EXPECT_EQ(generate(generator, {.prompt = {1}, .max_tokens = 5}).tokens.size(), 5U);
}

TEST(DraftVocabulary, MayBePaddedButNotDifferent) {
  const auto vocabulary = [](std::vector<std::string> tokens, size_t padded_size) {
    std::vector<int32_t> types(tokens.size(), static_cast<int32_t>(TokenType::Normal));
    types.resize(padded_size, static_cast<int32_t>(TokenType::Unused));
    tokens.resize(padded_size, "[PAD" + std::to_string(padded_size) + "]");
    Metadata metadata;
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", types);
    return metadata;
  };
  EXPECT_NO_THROW(require_same_vocabulary(vocabulary({"a", "b"}, 4), vocabulary({"a", "b"}, 8)));
  EXPECT_THROW(require_same_vocabulary(vocabulary({"a", "b"}, 4), vocabulary({"a", "c"}, 4)), Error);
}

}  // namespace
}  // namespace temper
