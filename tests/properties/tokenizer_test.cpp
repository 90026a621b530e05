// Vocabularies are drawn too: each token joins two earlier ones, as training makes them.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "properties/draw.h"
#include "text/detokenizer.h"
#include "text/pretokenizer.h"
#include "text/toy_vocabulary.h"

namespace temper {
namespace {

using Strings = std::vector<std::string>;

const Strings kLetters = {"a",  "b",    " ", "é", "\n",      "1",      "'s",  "中",
                          "😀", "\r\n", "A", "<", "<think>", "\u3000", {'\0'}};
const Strings kBroken = {"\xFF", "\xE4\xB8", "\xED\xA0\x80", "\x80"};

// The first few letters are the likeliest, so that merges apply.
std::string any_text(bool valid) {
  std::string text;
  for (int64_t left = draw(0, 40); left > 0; --left) {
    text += !valid && draw(0, 9) == 9 ? draw_from(kBroken) : kLetters[draw(0, draw(0, std::ssize(kLetters) - 1))];
  }
  return text;
}

// Returns the merges. `pieces` gains what they make.
Strings grow(Strings& pieces) {
  Strings merges;
  for (int64_t left = draw(0, 30); left > 0; --left) {
    const std::string first = draw_from(pieces);
    const std::string second = draw_from(pieces);
    if (std::ranges::count(pieces, first + second) > 0) continue;
    pieces.push_back(first + second);
    merges.push_back(fmt::format("{} {}", first, second));
  }
  return merges;
}

Tokenizer any_byte_pairs() {
  Metadata metadata = toy_vocabulary(std::string(draw_from(split_rules()).names[0]));
  const auto usual = metadata.get_strings("tokenizer.ggml.tokens");
  Strings pieces;
  for (const uint8_t byte : std::string("ab \n1é")) pieces.push_back(usual[byte]);
  metadata.set("tokenizer.ggml.merges", grow(pieces));
  pieces.insert(pieces.begin(), usual.begin(), usual.end());
  std::vector<int64_t> types = metadata.get_ints("tokenizer.ggml.token_type");
  types.resize(pieces.size(), 1);
  metadata.set("tokenizer.ggml.tokens", pieces);
  metadata.set("tokenizer.ggml.token_type", types);
  return Tokenizer(metadata);
}

struct SentencePieces {
  SentencePieces() {
    grow(pieces);
    for (size_t i = 0; i < pieces.size(); ++i) scores.push_back(static_cast<float>(draw(-9, 0)));
    Strings tokens = pieces;
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
    scores.resize(tokens.size());
    metadata.set("tokenizer.ggml.model", std::string("llama"));
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.scores", scores);
  }

  Strings pieces = {" ", "a", "b", "é", "1"};
  std::vector<float> scores;
  Metadata metadata;
};

Tokenizer any_tokenizer() { return draw(0, 1) == 0 ? any_byte_pairs() : Tokenizer(SentencePieces().metadata); }

RC_GTEST_PROP(Tokenizer, DecodesWhatItEncodes, ()) {
  const Tokenizer tokenizer = any_tokenizer();
  const std::string text = any_text(/*valid=*/true);
  RC_ASSERT(tokenizer.decode(tokenizer.encode(text, {.add_special = false})) == text);
}

RC_GTEST_PROP(Tokenizer, KeepsBytesThatAreNotUtf8, ()) {
  const Tokenizer tokenizer = any_byte_pairs();
  const std::string text = any_text(/*valid=*/false);
  std::string bytes;
  for (const Token token : tokenizer.encode(text)) bytes += tokenizer.piece(token);
  RC_ASSERT(bytes == text);
}

RC_GTEST_PROP(Tokenizer, StreamsTheTextUpToTheFirstStop, ()) {
  const Tokenizer tokenizer = any_byte_pairs();
  const std::vector<Token> tokens = tokenizer.encode(any_text(/*valid=*/false));
  const std::string stop = kLetters[draw(0, 3)] + kLetters[draw(0, 3)];
  Detokenizer stream(tokenizer, {.stop = {stop}});
  std::string sent;
  for (const Token token : tokens) sent += stream.push(token);
  const std::string whole = tokenizer.decode(tokens);
  RC_ASSERT(sent + stream.finish() == whole.substr(0, whole.find(stop)));
}

// The definition, with no heap and no cuts: join the neighbours of the highest score, the leftmost of equals.
RC_GTEST_PROP(Tokenizer, SentencePieceJoinsTheBestPairFirst, ()) {
  const SentencePieces model;
  std::string text;
  Strings symbols = {" "};
  for (int64_t left = draw(1, 40); left > 0; --left) text += symbols.emplace_back(model.pieces[draw(0, 4)]);
  const auto score_at = [&](size_t at) {
    const auto found = std::ranges::find(model.pieces, symbols[at] + symbols[at + 1]);
    return found == model.pieces.end() ? -INFINITY : model.scores[found - model.pieces.begin()];
  };
  while (symbols.size() > 1) {
    size_t best = 0;
    for (size_t at = 1; at + 1 < symbols.size(); ++at) best = score_at(at) > score_at(best) ? at : best;
    if (score_at(best) == -INFINITY) break;
    symbols[best] += symbols[best + 1];
    symbols.erase(symbols.begin() + best + 1);
  }
  Strings encoded;
  for (const Token token : Tokenizer(model.metadata).encode(text, {.add_special = false})) {
    encoded.push_back(model.pieces.at(token));
  }
  RC_ASSERT(encoded == symbols);
}

}  // namespace
}  // namespace temper
