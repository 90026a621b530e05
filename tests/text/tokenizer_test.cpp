#include "text/tokenizer.h"

#include <gtest/gtest.h>

#include <random>

#include "files/file_io.h"
#include "files/gguf.h"
#include "support/errors.h"
#include "support/temp_folder.h"
#include "text/hf_tokenizer.h"
#include "text/pretokenizer.h"
#include "text/toy_vocabulary.h"

namespace temper {
namespace {

using Tokens = std::vector<Token>;

std::string pieces_of(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.piece(token);
  return bytes;
}

TEST(Tokenizer, MergesByRankFromTheLeft) {
  EXPECT_EQ(Tokenizer(toy_vocabulary()).encode("aaaaaaaDEF"), (Tokens{kAAAA, kAA, 'a', kDE, 'F'}));
}

TEST(Tokenizer, ParsesControlTokensOnlyWhenAsked) {
  const Tokenizer tokenizer(toy_vocabulary());
  EXPECT_EQ(tokenizer.encode("<<s><think>"), (Tokens{'<', kBos, kThink}));
  EXPECT_EQ(tokenizer.encode("<s><think>", {.parse_special = false}), (Tokens{'<', 's', '>', kThink}));
}

TEST(Tokenizer, KnowsAnEndOfTurnThatTheFileDoesNotList) {
  const Tokenizer tokenizer(toy_vocabulary());
  EXPECT_EQ(Tokens(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()), Tokens{kEnd});
  EXPECT_TRUE(tokenizer.is_control(kEnd));
}

TEST(Tokenizer, KeepsEveryByteOfAnyInput) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const std::string_view parts[] = {"a", "D",  "E",   " ", "\n",   "é",        "中",           "😀",
                                    "1", "'s", "<s>", "<", "\xFF", "\xE4\xB8", "\xED\xA0\x80", {"\0", 1}};
  for (const SplitRule& rule : split_rules()) {
    const Tokenizer tokenizer(toy_vocabulary(std::string(rule.names[0])));
    std::string text;
    for (int i = 0; i < 2000; ++i) text += parts[random() % std::size(parts)];
    EXPECT_EQ(pieces_of(tokenizer, tokenizer.encode(text)), text) << rule.names[0];
  }
}

// A quadratic step in any of these would take hours, and a recursive one would overflow the stack.
TEST(Tokenizer, TakesLongRunsWithEveryPretokenizer) {
  for (const SplitRule& rule : split_rules()) {
    const Tokenizer tokenizer(toy_vocabulary(std::string(rule.names[0])));
    for (const char character : {'a', 'A', ' ', '\n', '1', '<'}) {
      const std::string text = std::string(131'072, character) + "€";
      EXPECT_EQ(tokenizer.encode(text).size(), (character == 'a' ? 32'768 : 131'072) + 3) << rule.names[0];
    }
  }
}

TEST(Tokenizer, SentencePieceDecodesWhatItEncodes) {
  const std::string path = "../shared/data/tokenizers/ggml-vocab-llama-spm.gguf";
  if (!path_exists(path)) GTEST_SKIP() << path << " is absent";
  const Tokenizer tokenizer(read_gguf_metadata(path));
  for (const std::string& text :
       std::vector<std::string>{"Hello", "  two 🦙\n", "a</s>b</s> c", std::string(131'072, ' '),
                                std::string(131'072, 'a'), std::string(131'072, '\n')}) {
    EXPECT_EQ(tokenizer.decode(tokenizer.encode(text), true), "<s>" + text);
  }
  EXPECT_EQ(tokenizer.encode("<s>Hello"), tokenizer.encode("Hello"));
}

TEST(Tokenizer, RefusesDamagedMetadata) {
  const auto with = [](const std::string& key, MetadataValue value) {
    Metadata metadata = toy_vocabulary();
    metadata.set("tokenizer.ggml." + key, std::move(value));
    return Tokenizer(metadata);
  };
  EXPECT_ERROR(with("model", std::string("bert")), "'bert' is not supported");
  EXPECT_ERROR(with("token_type", std::vector<int32_t>{1}), "265 tokens but 1 token types");
  EXPECT_ERROR(with("merges", std::vector<std::string>{"ab"}), "'ab' is not a pair");
  EXPECT_EQ(with("bos_token_id", uint32_t{9999}).bos(), std::nullopt);
  EXPECT_ERROR(Tokenizer(Metadata()).size(), "no tokenizer");
}

TEST(HfTokenizer, GathersTheFilesOfAFolder) {
  const TempFolder folder;
  EXPECT_ERROR(read_hf_tokenizer(folder.path()), "has no tokenizer.json");
  folder.write("tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
      "added_tokens": [{"id": 3, "content": "[S]", "special": true}, {"id": 5, "content": "[STOP]", "special": true}]})");
  folder.write("tokenizer_config.json", R"({"eos_token": {"content": "[S]"}, "chat_template": "old"})");
  folder.write("generation_config.json", R"({"eos_token_id": [3, 5]})");
  folder.write("chat_template.jinja", "new");
  const Metadata metadata = read_hf_tokenizer(folder.path(), 8);
  EXPECT_EQ(metadata.get_string("tokenizer.ggml.pre"), "gpt-2");
  EXPECT_EQ(metadata.get_string("tokenizer.chat_template"), "new");
  EXPECT_EQ(metadata.get_ints("tokenizer.ggml.token_type"), (std::vector<int64_t>{1, 1, 1, 3, 5, 3, 5, 5}));
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(tokenizer.encode("aba"), (Tokens{2, 0}));
  EXPECT_TRUE(tokenizer.is_end(3) && tokenizer.is_end(5));

  folder.write("tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 99999999999}}})");
  EXPECT_ERROR(read_hf_tokenizer(folder.path()), "out of range");
  folder.write("tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 1e300}}})");
  EXPECT_ERROR(read_hf_tokenizer(folder.path()), "out of range");
  folder.write("tokenizer.json",
               R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"": 0}, "merges": []}})");
  EXPECT_FALSE(read_hf_tokenizer(folder.path()).contains("tokenizer.ggml.bos_token_id"));
  EXPECT_ERROR(read_hf_tokenizer(folder.path(), (1 << 22) + 1), "past the limit of 4194304");
  folder.write("tokenizer.json", R"({"model": {"type": "Unigram"}})");
  EXPECT_ERROR(read_hf_tokenizer(folder.path()), "'Unigram' is not supported");
}

}  // namespace
}  // namespace temper
