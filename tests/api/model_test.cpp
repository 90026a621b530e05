#include <gmock/gmock.h>

#include <cmath>
#include <future>

#include "api/tiny_model.h"
#include "temper/temper.hpp"

namespace temper {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Model open(ModelOptions options = {}) {
  options.device = "cpu";
  options.threads = 1;
  if (options.context == 0) options.context = 1024;
  return Model(tiny_model_path(), options);
}

GenerateOptions seeded(int64_t seed, int64_t max_tokens = 24) {
  return {.max_tokens = max_tokens, .seed = seed, .ignore_eos = true};
}

auto fails(temper_status status, const char* cause) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::status, status), testing::Property(&Error::what, HasSubstr(cause))));
}

auto is_refused(const char* cause) { return fails(TEMPER_INVALID_ARGUMENT, cause); }

TEST(Model, SaysWhatItIs) {
  const Model model = open({.context = 128});
  EXPECT_EQ(model.context(), 128);
  EXPECT_EQ(model.vocabulary_size(), kTinyVocabulary);
  EXPECT_EQ(model.device(), "cpu");
}

TEST(Model, RefusesWhatItCannotOpen) {
  EXPECT_THAT([] { Model("absent.gguf"); }, fails(TEMPER_FAILED, "absent.gguf"));
  EXPECT_THAT([] { Model(tiny_model_path(), {.device = "tpu"}); }, fails(TEMPER_FAILED, "no device 'tpu'"));
  EXPECT_THAT([] { Model(std::string("a\0b", 3)); }, is_refused("zero byte"));
  EXPECT_THAT([] { open({.parallel = 0}); }, is_refused("parallel is 0"));
  EXPECT_THAT([] { open({.cache_type_v = "q4_k"}); }, is_refused("cache_type_v is 'q4_k'"));
  EXPECT_THAT([] { open({.speculation = "draft-simple"}); }, is_refused("needs a draft model"));
  EXPECT_THAT([] { open({.speculation = "magic"}); }, is_refused("ngram-simple"));
  EXPECT_THAT([] { open({.chat_template = "{% for %}"}); }, is_refused("template"));
  EXPECT_THAT([] { open({.adapters = {{"a.gguf", NAN}}}); }, is_refused("scale"));
  EXPECT_THAT([] { open({.adapters = {{"absent-adapter.gguf"}}}); }, fails(TEMPER_FAILED, "absent-adapter.gguf"));
}

TEST(Model, Tokenizes) {
  const Model model = open();
  EXPECT_THAT(model.tokenize("<s>é"), ElementsAre(kTinyBos, 0xC3, 0xA9));
  EXPECT_THAT(model.tokenize("<s>", {.parse_special = false}), ElementsAre('<', 's', '>'));
  EXPECT_THAT(model.tokenize(""), ElementsAre());
  const std::string text("<s>a\0b", 6);
  EXPECT_EQ(model.detokenize(model.tokenize(text), /*show_special=*/true), text);
  EXPECT_EQ(model.detokenize(model.tokenize(text)), text.substr(3));
  EXPECT_THAT([&] { model.detokenize(std::vector{kTinyVocabulary}); }, is_refused("token is 265"));
}

TEST(Model, AMessageCannotSpellAControlToken) {
  const Model model = open();
  const std::vector<Token> prompt = model.tokenize_chat({{"user", "<s>"}});
  EXPECT_EQ(model.detokenize(prompt, /*show_special=*/true), "<s>user: <s>\n");
  EXPECT_EQ(std::ranges::count(prompt, kTinyBos), 1);
  EXPECT_EQ(model.tokenize_chat_json(R"({"messages": [{"role": "user", "content": "<s>"}]})"), prompt);
  EXPECT_THAT([&] { model.tokenize_chat_json("{"); }, is_refused("the request"));
}

TEST(Model, RefusesWhatItCannotGenerate) {
  const Model model = open({.context = 64});
  EXPECT_THAT([&] { model.generate(""); }, is_refused("empty"));
  EXPECT_THAT([&] { model.generate(std::string(65, 'x')); }, is_refused("65 tokens"));
  EXPECT_THAT([&] { model.generate(std::vector{-1}); }, is_refused("no token -1"));
  EXPECT_THAT([&] { model.generate("x", {.top_p = 2}); }, is_refused("top-p is 2"));
  EXPECT_THAT([&] { model.generate("x", {.adapter_scales = {1}}); }, is_refused("for 0 adapters"));
  EXPECT_EQ(model.generate("x", {.ignore_eos = true}).read().finish, Finish::ContextFull);
}

TEST(Stream, ItsPiecesAreTheReply) {
  const Model model = open();
  Stream stream = model.generate("x", seeded(1));
  std::string text;
  while (const auto piece = stream.next()) text += *piece;
  EXPECT_EQ(stream.reply().finish, Finish::MaxTokens);
  EXPECT_EQ(stream.reply().tokens.size(), 24U);
  EXPECT_EQ(text, model.detokenize(stream.reply().tokens));
  EXPECT_EQ(model.generate("x", seeded(1)).read().text, text);
  EXPECT_NE(model.generate("x", seeded(2)).read().text, text);
}

TEST(Stream, EndsBeforeAStopString) {
  const Model model = open();
  GenerateOptions options = seeded(1, 100);
  const std::string whole = model.generate("x", options).read().text;
  options.stop = {whole.substr(whole.find_first_of("abcdefghijklmnopqrstuvwxyz", 20), 1)};
  const Reply reply = model.generate("x", options).read();
  EXPECT_EQ(reply.finish, Finish::StopString);
  EXPECT_EQ(reply.text, whole.substr(0, whole.find(options.stop[0])));
}

TEST(Stream, OutlivesItsModel) { EXPECT_EQ(open().generate("x", seeded(1)).read().tokens.size(), 24U); }

TEST(Stream, ADraftChangesNoToken) {
  const Reply drafted = open({.min_draft = 2, .draft = tiny_model_path()}).generate("x", seeded(1, 100)).read();
  EXPECT_GT(drafted.accepted_tokens, 0);
  EXPECT_EQ(drafted.tokens, open().generate("x", seeded(1, 100)).read().tokens);
}

TEST(Stream, ReusesAnEarlierPrompt) {
  const Model model = open();
  const std::string prompt(200, 'x');
  EXPECT_EQ(model.generate(prompt, seeded(1)).read().reused_tokens, 0);
  EXPECT_GE(model.generate(prompt + 'y', seeded(1)).read().reused_tokens, 192);
}

// The first stream would hold the only place for hours.
TEST(Threads, AWaitingStreamTimesOutUntilTheRunningOneIsCancelled) {
  const Model model = open({.context = 1'000'000, .parallel = 1});
  Stream endless = model.generate("x", seeded(1, -1));
  Stream waiting = model.generate("y", seeded(1));
  EXPECT_EQ(waiting.next(std::chrono::milliseconds(5)), "");
  EXPECT_THAT(waiting.reply().tokens, ElementsAre());

  auto reader = std::async(std::launch::async, [&] { return endless.read(); });
  endless.cancel();
  EXPECT_EQ(reader.get().finish, Finish::Cancelled);
  EXPECT_EQ(waiting.read().finish, Finish::MaxTokens);
}

TEST(Threads, ShareAModelAndGetWhatTheyWouldAlone) {
  const Model model = open({.parallel = 3});
  const auto ask = [&](int number) {
    const Stream abandoned = model.generate("z", seeded(number, -1));
    return model.chat({{"user", std::to_string(number)}}, seeded(number)).read().tokens;
  };
  const auto ask_alone = [](int number) {
    return open().chat({{"user", std::to_string(number)}}, seeded(number)).read().tokens;
  };
  std::future<std::vector<Token>> together[8];
  std::future<std::vector<Token>> alone[8];
  for (int number = 0; number < 8; ++number) {
    together[number] = std::async(std::launch::async, ask, number);
    alone[number] = std::async(std::launch::async, ask_alone, number);
  }
  for (int number = 0; number < 8; ++number) EXPECT_EQ(together[number].get(), alone[number].get()) << number;
}

}  // namespace
}  // namespace temper
