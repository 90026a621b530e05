#include "engine/generator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "dispatch/devices.h"
#include "engine/benchmark.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/mtp_drafter.h"
#include "engine/speculation/ngram_drafter.h"
#include "models/architecture.h"
#include "tiny_checkpoint.h"

namespace temper {
namespace {

using Replies = std::map<std::pair<size_t, int>, std::vector<Token>>;  // By request and completion.

// Knows the reply, and spoils the draft at one place.
class ScriptedDrafter final : public Drafter {
 public:
  ScriptedDrafter(std::vector<Token> reply, int wrong_place) : reply_(std::move(reply)), wrong_place_(wrong_place) {}

  int64_t vocabulary() const override { return kVocabulary; }
  Offer offer(const Job&) override { return {.most = kMaxDraft}; }
  void draft(std::span<const Order> orders) override {
    for (const auto& [job, count] : orders) {
      for (int place = 0; place < count; ++place) {
        job->draft.push_back((reply_.at(job->generated().size() + place) + (place == wrong_place_)) % kVocabulary);
      }
    }
  }

 private:
  std::vector<Token> reply_;
  int wrong_place_;
};

// The parameter says whether the model is recurrent.
class GeneratorTest : public testing::TestWithParam<bool> {
 protected:
  // Requests of every kind: the third has a constraint that depends on the last token, and two completions.
  std::vector<Request> mixed_requests() {
    std::vector<Request> requests(5);
    for (uint32_t i = 0; i < 5; ++i) {
      requests[i] = {.prompt = random_tokens(10 + 30 * i, kVocabulary, i % 2),
                     .sampling = {.temperature = 0.5F * static_cast<float>(i), .seed = i},
                     .max_tokens = 100};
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

  Model model = load_model(GetParam() ? tiny_hybrid_checkpoint() : tiny_checkpoint(), {}, WithMtp::IfPresent);
  std::unique_ptr<Backend> backend = open_device("cpu", {.threads = 1});
  CostModelSelector selector;
  EngineOptions options{.context = 512, .chunk_rows = 64, .kv_types = {DType::Q8_0, DType::Q4_0}, .states = 11};
  Engine engine{model, *backend, selector, options};
  std::vector<uint32_t> mask;
};

INSTANTIATE_TEST_SUITE_P(Recurrent, GeneratorTest, testing::Bool());

TEST_P(GeneratorTest, ABatchThatOutgrowsThePoolGivesTheSameRepliesWithEachDrafter) {
  const Replies expected = one_at_a_time();
  EXPECT_NE(expected.at({2, 0}), expected.at({2, 1}));
  const std::vector<Token>& constrained = expected.at({2, 0});
  EXPECT_EQ(std::ranges::adjacent_find(constrained, [](Token a, Token b) { return a % 2 == b % 2; }),
            constrained.end());

  // The same weights with another cache: mostly right, and sometimes wrong.
  Engine draft_engine(model, *backend, selector, {.context = 512, .chunk_rows = 64, .states = 11});
  ModelDrafter model_drafter(draft_engine, kVocabulary, 6, 4);
  NgramDrafter ngram_drafter(kVocabulary);
  MtpDrafter mtp_drafter(engine);
  std::vector<Drafter*> drafters = {nullptr, &model_drafter, &ngram_drafter};
  if (model.mtp) drafters.push_back(&mtp_drafter);
  for (Drafter* drafter : drafters) {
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

TEST_P(GeneratorTest, ARejectionAtAnyPlaceLeavesEveryBitOfLaterProbabilities) {
  const auto answer = [&](Drafter* drafter, std::map<int64_t, std::vector<float>>& logprobs) {
    Request request{.prompt = random_tokens(50, kVocabulary, 1), .max_tokens = 41, .draft_bounds = {{4, 4}}};
    request.sampling.top_logprobs = 5;
    request.sampling.on_logprobs = [&](int64_t position, const Logprobs& row) {
      logprobs[position].assign(row.top.begin(), row.top.end());
    };
    Generator generator(engine, nullptr, drafter, {});
    return generate(generator, request);
  };
  std::map<int64_t, std::vector<float>> expected;
  const Generation plain = answer(nullptr, expected);
  ASSERT_EQ(expected.size(), 41U);
  for (int wrong_place = 0; wrong_place <= 4; ++wrong_place) {
    ScriptedDrafter drafter(plain.tokens, wrong_place);
    std::map<int64_t, std::vector<float>> found;
    const Generation drafted = answer(&drafter, found);
    EXPECT_EQ(drafted.tokens, plain.tokens);
    EXPECT_EQ(found, expected);
    EXPECT_GE(drafted.drafted_tokens, 32);
    EXPECT_EQ(4 * drafted.accepted_tokens, wrong_place * drafted.drafted_tokens);
  }
}

TEST_P(GeneratorTest, AnAuditionCountsRightGuessesAndKeepsNothing) {
  Generator generator(engine, nullptr, nullptr, {.cached_sequences = 0});
  Job own{.tokens = {5}};
  const Generation reply =
      generate(generator, {.prompt = own.tokens, .sampling = {.temperature = 0}, .max_tokens = 20});
  own.tokens.insert(own.tokens.end(), reply.tokens.begin(), reply.tokens.end());

  ModelDrafter drafter(engine, kVocabulary, 1, 0);
  const Audition itself = drafter.audition(own);
  EXPECT_EQ(itself.guesses, 20);
  EXPECT_GE(itself.right, 18);  // Prompt rows may break a near tie the other way.
  const Audition noise = drafter.audition({.tokens = random_tokens(300, 2 * kVocabulary, 1)});
  EXPECT_EQ(noise.guesses, ModelDrafter::kAuditionRows - 1);
  EXPECT_LE(noise.right, 2);
  EXPECT_EQ(engine.pages().free_pages(), engine.pages().capacity());
}

TEST_P(GeneratorTest, CallbacksMayCancelSubmitAndThrow) {
  for (const bool overlap : {false, true}) {
    Generator generator(engine, nullptr, nullptr, {.sequences = 4, .overlap = overlap});
    std::vector<Generation> replies(3);
    const auto request = [&](size_t slot, const std::function<void()>& on_third_token) {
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

TEST_P(GeneratorTest, BadRequestsAndFailedStepsLeaveItUsable) {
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
