// What only a caller of the C API meets: null pointers, sized structs and raw pieces.

#include <gmock/gmock.h>

#include "api/tiny_model.h"
#include "temper/temper.hpp"

namespace {

using testing::HasSubstr;

constexpr temper_token kPrompt[] = {'a', 'b'};

class CModel : public testing::Test {
 protected:
  void SetUp() override {
    temper_model_options model_options;
    temper_model_options_init(&model_options, sizeof model_options);
    model_options.device = "cpu";
    model_options.threads = 1;
    model_options.context = 256;
    ASSERT_EQ(temper_model_open(tiny_model_path().c_str(), &model_options, &model), TEMPER_OK) << temper_last_error();
    temper_generate_options_init(&options, sizeof options);
  }

  void TearDown() override {
    temper_stream_close(stream);
    temper_model_close(model);
  }

  int tokens_until_end() {
    int count = 0;
    for (; temper_stream_next(stream, -1, &piece) == TEMPER_OK && piece->finish == TEMPER_FINISH_NOT_YET; ++count) {
      EXPECT_EQ(piece->text[piece->text_size], '\0');
    }
    return count;
  }

  temper_model* model = nullptr;
  temper_generate_options options{};
  temper_stream* stream = nullptr;
  const temper_piece* piece = nullptr;
};

void expect_refusal(temper_status status, const char* cause) {
  EXPECT_EQ(status, TEMPER_INVALID_ARGUMENT) << cause;
  EXPECT_THAT(temper_last_error(), HasSubstr(cause));
}

TEST_F(CModel, NullPointersAreRefusedByName) {
  temper_model* other = model;
  temper_token* tokens = nullptr;
  size_t count = 7;
  const temper_message message{"user", nullptr};
  expect_refusal(temper_model_open(nullptr, nullptr, &other), "path is null");
  EXPECT_EQ(other, nullptr);
  expect_refusal(temper_model_open("x", nullptr, nullptr), "model is null");
  expect_refusal(temper_tokenize(nullptr, "a", 1, 0, &tokens, &count), "model is null");
  EXPECT_EQ(count, 0U);
  expect_refusal(temper_tokenize(model, nullptr, 1, 0, &tokens, &count), "text is null");
  expect_refusal(temper_tokenize_chat(model, &message, 1, &tokens, &count), "content is null");
  expect_refusal(temper_tokenize_chat_json(model, nullptr, &tokens, &count), "request is null");
  expect_refusal(temper_detokenize(model, kPrompt, 2, 0, nullptr, nullptr), "text is null");
  expect_refusal(temper_generate(model, nullptr, 2, nullptr, &stream), "prompt is null");
  expect_refusal(temper_stream_next(nullptr, 0, &piece), "stream is null");
  expect_refusal(temper_download(nullptr, nullptr), "path is null");
  temper_stream_cancel(nullptr);
  EXPECT_EQ(temper_model_context(nullptr), 0);
}

TEST_F(CModel, UnknownFlagsAreRefused) {
  temper_token* tokens = nullptr;
  size_t count = 0;
  expect_refusal(temper_tokenize(model, "a", 1, 64, &tokens, &count), "0x40");
  options.flags = 2;
  expect_refusal(temper_generate(model, kPrompt, 2, &options, &stream), "0x2");
}

TEST_F(CModel, AnOlderCallersOptionsAreReadNoFurtherThanTheirSize) {
  constexpr size_t kOlderSize = offsetof(temper_generate_options, temperature);
  options.top_p = 7;  // Which would be refused.
  temper_generate_options_init(&options, kOlderSize);
  EXPECT_EQ(options.top_p, 7);
  options.max_tokens = 1;
  ASSERT_EQ(temper_generate(model, kPrompt, 2, &options, &stream), TEMPER_OK) << temper_last_error();
  EXPECT_EQ(tokens_until_end(), 1);
}

TEST_F(CModel, ANewerCallersOptionsWorkUnlessItUsesANewOne) {
  struct {
    temper_generate_options known;
    int64_t added = 5;
  } newer;
  temper_generate_options_init(&newer.known, sizeof newer);
  EXPECT_EQ(newer.added, 0);
  newer.added = 1;
  expect_refusal(temper_generate(model, kPrompt, 2, &newer.known, &stream), "lacks");
  newer.added = 0;
  EXPECT_EQ(temper_generate(model, kPrompt, 2, &newer.known, &stream), TEMPER_OK);
}

TEST_F(CModel, OptionsThatWereNeverInitialisedAreRefused) {
  options = {};
  expect_refusal(temper_generate(model, kPrompt, 2, &options, &stream), "call temper_generate_options_init");
}

TEST_F(CModel, TheEndIsGivenAgainEvenAfterCancelling) {
  options.max_tokens = 5;
  options.flags = TEMPER_GENERATE_IGNORE_EOS;
  ASSERT_EQ(temper_generate(model, kPrompt, 2, &options, &stream), TEMPER_OK);
  EXPECT_EQ(tokens_until_end(), 5);
  temper_stream_cancel(stream);
  ASSERT_EQ(temper_stream_next(stream, 0, &piece), TEMPER_OK);
  EXPECT_EQ(piece->finish, TEMPER_FINISH_MAX_TOKENS);
  EXPECT_EQ(piece->token, -1);
}

TEST_F(CModel, TheDefaultsInCppAreTheLibrarys) {
  const temper::GenerateOptions cpp;
  const auto fields = [](const auto& of) {
    return std::tuple(of.max_tokens, of.seed, of.temperature, of.top_k, of.top_p, of.min_p, of.repeat_last_n,
                      of.repeat_penalty, of.frequency_penalty, of.presence_penalty);
  };
  EXPECT_EQ(fields(cpp), fields(options));

  temper_model_options plain;
  temper_model_options_init(&plain, sizeof plain);
  const auto numbers = [](const auto& of) {
    return std::tuple(of.context, of.threads, of.parallel, of.gpu_layers, of.max_draft, of.min_draft);
  };
  EXPECT_EQ(numbers(temper::ModelOptions()), numbers(plain));
}

// Programs that are already built depend on these. A new field goes at the end, and changes only a size.
TEST(Layout, IsAsItWasReleased) {
  EXPECT_EQ(offsetof(temper_model_options, adapter_count), 88U);
  EXPECT_EQ(offsetof(temper_generate_options, flags), 88U);
  EXPECT_EQ(offsetof(temper_piece, accepted_tokens), 40U);
  EXPECT_EQ(sizeof(temper_adapter), 16U);
  EXPECT_EQ(sizeof(temper_message), 16U);
}

}  // namespace
