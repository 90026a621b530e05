// Byte-level BPE: the text is split into words, and the bytes of each are joined in the order of a list of merges.

#include "core/error.h"
#include "core/log.h"
#include "files/file_io.h"
#include "files/metadata.h"
#include "text/encoder.h"
#include "text/pair_merger.h"
#include "text/pretokenizer.h"
#include "text/unicode.h"

namespace temper {
namespace {

const SplitRule& read_rule(const Metadata& metadata) {
  const std::string_view name = metadata.find_string("tokenizer.ggml.pre").value_or("");
  if (name.empty()) log_warning("the model names no pre-tokenizer, so its answers may suffer; convert it again");
  return split_rule(name.empty() ? "default" : name);
}

size_t valid_prefix_size(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Utf8Char next = first_char(text.substr(size));
    if (!next.valid()) break;
    size += next.size;
  }
  return size;
}

class BytePairEncoder final : public Encoder {
 public:
  BytePairEncoder(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        rule_(read_rule(metadata)),
        pretokenizer_(rule_),
        nfc_(metadata.find_bool(kNfcKey).value_or(false)) {
    const std::span<const std::string> merges = metadata.get_strings("tokenizer.ggml.merges");
    merges_.reserve(merges.size());
    index_ = HashIndex(merges.size());
    for (const std::string& merge : merges) add_merge(merge);
  }

  void encode(std::string_view text, bool /*at_start*/, std::vector<Token>& tokens) const override {
    PairMerger merger;
    const Pretokenizer::Sink sink = [&](std::string_view word) { encode_word(word, merger, tokens); };
    while (!text.empty()) {
      const std::string_view valid = text.substr(0, valid_prefix_size(text));
      if (valid.empty()) {
        sink(text.substr(0, 1));  // A byte that is not UTF-8 is kept, as a word of its own.
      } else {
        pretokenizer_.split(nfc_ ? std::string_view(to_nfc(valid)) : valid, sink);
      }
      text.remove_prefix(std::max<size_t>(valid.size(), 1));
    }
  }

  bool adds_space(bool /*at_start*/) const override { return false; }
  bool usually_adds_bos() const override { return rule_.usually_adds_bos; }

 private:
  struct Merge {
    uint64_t pair;
    Token token;
  };

  static uint64_t pair_of(Token left, Token right) { return static_cast<uint64_t>(left) << 32 | right; }
  auto is_pair(uint64_t pair) const {
    return [this, pair](int32_t rank) { return merges_[rank].pair == pair; };
  }

  void add_merge(std::string_view spelling) {
    const size_t space = spelling.find(' ', 1);
    if (space == std::string_view::npos) fail("the tokenizer's merge {} is not a pair of tokens", quote(spelling));
    std::string bytes;
    append_unspelled(spelling.substr(0, space), bytes);
    const size_t middle = bytes.size();
    append_unspelled(spelling.substr(space + 1), bytes);

    const Token left = vocabulary_.find(std::string_view(bytes).substr(0, middle));
    const Token right = vocabulary_.find(std::string_view(bytes).substr(middle));
    const Token joined = vocabulary_.find(bytes);
    if (left == kNoToken || right == kNoToken || joined == kNoToken) return;  // An added token, or one cut away.
    const uint64_t pair = pair_of(left, right);
    index_.insert(pair, is_pair(pair), static_cast<int32_t>(merges_.size()));
    merges_.push_back({pair, joined});
  }

  void encode_word(std::string_view word, PairMerger& merger, std::vector<Token>& tokens) const {
    if (const Token whole = rule_.whole_words ? vocabulary_.find(word) : kNoToken; whole != kNoToken) {
      tokens.push_back(whole);
      return;
    }
    for (int32_t at = 0; at < std::ssize(word); ++at) {
      // Some vocabularies lack a few control bytes. The model never saw them, and `tokenizers` drops them too.
      if (const Token byte = vocabulary_.byte_token(word[at]); byte != kNoToken) merger.add(byte, at, at + 1);
    }
    using Symbol = PairMerger::Symbol;
    const auto rule = [&](const Symbol& left, const Symbol& right) -> std::optional<PairMerger::Merge> {
      const uint64_t pair = pair_of(left.token, right.token);
      const int32_t rank = index_.find(pair, is_pair(pair));
      if (rank == HashIndex::kAbsent) return std::nullopt;
      return PairMerger::Merge{static_cast<float>(rank), merges_[rank].token};
    };
    merger.run(rule, [&](const Symbol& symbol) { tokens.push_back(symbol.token); });
  }

  const Vocabulary& vocabulary_;
  const SplitRule& rule_;
  Pretokenizer pretokenizer_;
  bool nfc_;
  std::vector<Merge> merges_;  // By rank.
  HashIndex index_;
};

}  // namespace

std::unique_ptr<const Encoder> make_byte_pair_encoder(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<BytePairEncoder>(metadata, vocabulary);
}

}  // namespace temper
