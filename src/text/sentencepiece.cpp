// SentencePiece's BPE: characters are joined wherever the vocabulary has the result, highest score first.

#include <algorithm>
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
  }

  void encode(std::string_view raw, bool at_start, std::vector<Token>& tokens) const override {
    // The mode that prefixes only the start also leaves alone a text that has its own space.
    const bool has_space = prefix_only_first_ && (raw.starts_with(' ') || raw.starts_with("▁"));
    std::string prefixed = adds_space(at_start) && !has_space ? " " : "";
    append_unescaped(raw, prefixed);
    const std::string_view text = prefixed;

    PairMerger merger;
    for (int32_t at = 0; at < std::ssize(text);) {
      const int size = first_char(text.substr(at)).size;
      merger.add(vocabulary_.find(text.substr(at, size)), at, at + size);
      at += size;
    }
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

  bool adds_space(bool at_start) const override { return space_prefix_ && (at_start || !prefix_only_first_); }
  bool usually_adds_bos() const override { return true; }

 private:
  const Vocabulary& vocabulary_;
  std::vector<float> scores_;
  bool space_prefix_;
  bool prefix_only_first_;
};

}  // namespace

std::unique_ptr<const Encoder> make_sentencepiece_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<SentencePieceEncoder>(metadata, vocabulary);
}

}  // namespace temper
