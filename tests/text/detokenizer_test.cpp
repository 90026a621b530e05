#include "text/detokenizer.h"

#include <gtest/gtest.h>

#include <random>

#include "text/toy_vocabulary.h"

namespace temper {
namespace {

using Pieces = std::vector<std::string>;

const Tokenizer& toy() {
  static const Tokenizer tokenizer(toy_vocabulary());
  return tokenizer;
}

// What each token releases, then what finish() does.
Pieces stream(const std::vector<Token>& tokens, Detokenizer::Options options = {}) {
  Detokenizer detokenizer(toy(), std::move(options));
  Pieces sent;
  for (const Token token : tokens) sent.push_back(detokenizer.push(token));
  sent.push_back(detokenizer.finish());
  return sent;
}

TEST(Detokenizer, HoldsACharacterBackUntilItIsWhole) {
  EXPECT_EQ(stream({0xE4, 0xB8, 0xAD}), (Pieces{"", "", "中", ""}));
  EXPECT_EQ(stream({0xFF, 0xE4, 'x', 0xE4, 0xB8}), (Pieces{"\uFFFD", "", "\uFFFDx", "", "", "\uFFFD"}));
}

TEST(Detokenizer, SendsNoneOfAStopString) {
  EXPECT_EQ(stream({'C', kDE, kFG, 'H'}, {.stop = {"DEFG"}}), (Pieces{"C", "", "", "", ""}));
  EXPECT_EQ(stream({kQuestionNewline}, {.stop = {"\n"}}), (Pieces{"?", ""}));
  EXPECT_EQ(stream({kAA, 'a', 'b'}, {.stop = {"aab"}}), (Pieces{"", "a", "", ""}));
  EXPECT_EQ(stream({kDE, 'x', kDE}, {.stop = {"DEFG", ""}}), (Pieces{"", "DEx", "", "DE"}));
}

TEST(Detokenizer, HidesControlTokensAndIdsPastTheVocabulary) {
  EXPECT_EQ(stream({kEnd, kThink, 9999}), (Pieces{"", "<think>", "", ""}));
  EXPECT_EQ(stream({kEnd}, {.shown = {kEnd}}), (Pieces{"<|im_end|>", ""}));
}

TEST(Detokenizer, StreamedTextEqualsUnstreamed) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const Token choices[] = {'a', 'b', kAA, kEnd, 0xC3, 0xA9, 0xF0, 0x9F, 0xFF};
  for (int round = 0; round < 500; ++round) {
    std::vector<Token> tokens(20);
    for (Token& token : tokens) token = choices[random() % std::size(choices)];
    std::string streamed;
    for (const std::string& piece : stream(tokens, {.stop = {"abaa"}})) streamed += piece;
    const std::string whole = toy().decode(tokens);
    EXPECT_EQ(streamed, whole.substr(0, whole.find("abaa")));
  }
}

}  // namespace
}  // namespace temper
