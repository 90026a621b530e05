// SentencePiece's BPE: characters are joined wherever the vocabulary has the result, highest score first.

#include <algorithm>
#include <bitset>
#include <cmath>

#include "core/error.h"
#include "files/metadata.h"
#include "text/encoder.h"
#include "text/pair_merger.h"
#include "text/unicode.h"

namespace temper {
namespace {

class SentencePieceEncoder final : public Encoder {
 public:
  SentencePieceEncoder(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        scores_(metadata.contains("tokenizer.ggml.scores") ? metadata.get_floats("tokenizer.ggml.scores")
                                                           : std::vector<float>(vocabulary.size())),
        space_prefix_(metadata.find_bool("tokenizer.ggml.add_space_prefix").value_or(true)),
        prefix_only_first_(metadata.find_bool(kPrefixOnlyFirstKey).value_or(false)) {
    require(std::ssize(scores_) >= vocabulary.size(), "the tokenizer has {} tokens but {} scores", vocabulary.size(),
            scores_.size());
    require(std::ranges::none_of(scores_, [](float score) { return std::isnan(score); }),
            "a score of the tokenizer is not a number");
    for (Token token = 0; token < vocabulary.size(); ++token) {
      const std::string_view piece = vocabulary.piece(token);
      for (size_t at = 1; at < piece.size(); ++at) neighbours_.set(pair_before(piece, at));
    }
  }

  void encode(std::string_view raw, bool at_start, std::vector<Token>& tokens) const override {
    // The mode that prefixes only the start also leaves alone a text that has its own space.
    const bool has_space = prefix_only_first_ && (raw.starts_with(' ') || raw.starts_with("▁"));
    std::string prefixed = adds_space(at_start) && !has_space ? " " : "";
    append_unescaped(raw, prefixed);
    const std::string_view text = prefixed;

    // No merge crosses two bytes that no token has side by side. Cut there, most text stays as short as its words.
    PairMerger merger;
    for (int32_t at = 0; at < std::ssize(text);) {
      if (at > 0 && !neighbours_[pair_before(text, at)]) merge(text, merger, tokens);
      const int size = first_char(text.substr(at)).size;
      merger.add(vocabulary_.find(text.substr(at, size)), at, at + size);
      at += size;
    }
    merge(text, merger, tokens);
  }

  bool adds_space(bool at_start) const override { return space_prefix_ && (at_start || !prefix_only_first_); }
  bool usually_adds_bos() const override { return true; }

 private:
  static size_t pair_before(std::string_view text, size_t at) {
    return static_cast<uint8_t>(text[at - 1]) << 8 | static_cast<uint8_t>(text[at]);
  }

  void merge(std::string_view text, PairMerger& merger, std::vector<Token>& tokens) const {
    using Symbol = PairMerger::Symbol;
    const auto rule = [&](const Symbol& left, const Symbol& right) -> std::optional<PairMerger::Merge> {
      const Token joined = vocabulary_.find(text.substr(left.begin, right.end - left.begin));
      if (joined == kNoToken) return std::nullopt;
      return PairMerger::Merge{-scores_[joined], joined};
    };
    merger.run(rule, [&](const Symbol& symbol) {
      if (symbol.token != kNoToken) return tokens.push_back(symbol.token);
      for (int32_t at = symbol.begin; at < symbol.end; ++at) {
        if (const Token byte = vocabulary_.byte_token(text[at]); byte != kNoToken) tokens.push_back(byte);
      }
    });
  }

  const Vocabulary& vocabulary_;
  std::vector<float> scores_;
  std::bitset<1 << 16> neighbours_;  // The pairs of bytes that some token has.
  bool space_prefix_;
  bool prefix_only_first_;
};

}  // namespace

std::unique_ptr<const Encoder> make_sentencepiece_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<SentencePieceEncoder>(metadata, vocabulary);
}

}  // namespace temper
