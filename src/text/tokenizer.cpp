#include "text/tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "files/metadata.h"
#include "text/added_tokens.h"
#include "text/encoder.h"
#include "text/text.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

namespace temper {

struct Tokenizer::Impl {
  explicit Impl(const Metadata& metadata)
      : vocabulary(metadata),
        added(vocabulary, metadata),
        encoder(vocabulary.kind() == Vocabulary::Kind::BytePair ? make_byte_pair_encoder(metadata, vocabulary)
                                                                : make_sentencepiece_encoder(metadata, vocabulary)),
        adds_bos(vocabulary.bos() &&
                 metadata.find_bool("tokenizer.ggml.add_bos_token").value_or(encoder->usually_adds_bos())),
        adds_eos(vocabulary.eos() && metadata.find_bool("tokenizer.ggml.add_eos_token").value_or(false)) {}

  // `accept(entry, offset)` says whether an added token that is spelled at `offset` counts as one.
  template <class Accept>
  std::vector<Token> encode(std::string_view text, Accept accept) const {
    require(text.size() <= kMaxTextBytes, "the text has {} bytes, past the limit of {}", text.size(), kMaxTextBytes);
    std::vector<Token> tokens;
    size_t done = 0;
    const auto encode_up_to = [&](size_t end) {
      if (end > done) encoder->encode(text.substr(done, end - done), done == 0, tokens);
    };
    for (size_t at = 0; at < text.size();) {
      const auto* found = added.match(text.substr(at), [&](const AddedTokens::Entry& entry) {
        return entry.stands_at(text, at) && accept(entry, at);
      });
      if (found == nullptr) {
        ++at;
        continue;
      }
      encode_up_to(done + found->trim_before(text.substr(done, at - done)).size());
      tokens.push_back(found->token);
      done = at = text.size() - found->trim_after(text.substr(at + found->spelling.size())).size();
    }
    encode_up_to(text.size());
    return tokens;
  }

  void ensure_bos(std::vector<Token>& tokens) const {
    if (adds_bos && (tokens.empty() || tokens.front() != vocabulary.bos()))
      tokens.insert(tokens.begin(), *vocabulary.bos());
  }

  Vocabulary vocabulary;
  AddedTokens added;
  std::unique_ptr<const Encoder> encoder;
  bool adds_bos;
  bool adds_eos;
};

Tokenizer::Tokenizer(const Metadata& metadata) : impl_(std::make_unique<Impl>(metadata)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  std::vector<Token> tokens = impl_->encode(text, [&](const AddedTokens::Entry& entry, size_t /*offset*/) {
    return options.parse_special || !is_control(entry.token);
  });
  if (options.add_special) {
    const bool add_eos = impl_->adds_eos && (tokens.empty() || tokens.back() != eos());
    impl_->ensure_bos(tokens);
    if (add_eos) tokens.push_back(*eos());
  }
  return tokens;
}

std::vector<Token> Tokenizer::encode_prompt(const Text& prompt) const {
  std::vector<Token> tokens = impl_->encode(prompt.str(), [&](const AddedTokens::Entry& entry, size_t offset) {
    // Some files give their markers of turns the user-defined type.
    const bool is_marker = is_control(entry.token) || looks_like_marker(entry.spelling);
    return !is_marker || !prompt.any_untrusted(offset, offset + entry.spelling.size());
  });
  impl_->ensure_bos(tokens);
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool show_special) const {
  std::string bytes;
  bool prefixed = impl_->encoder->adds_space(true);
  for (size_t i = 0; i < tokens.size(); ++i) {
    std::string_view next = piece(tokens[i]);
    if (prefixed && type(tokens[i]) == TokenType::Normal && next.starts_with(' ')) next.remove_prefix(1);
    if (show_special || !is_control(tokens[i])) bytes += next;
    const bool added = is_control(tokens[i]) || type(tokens[i]) == TokenType::UserDefined;
    prefixed = added && impl_->encoder->adds_space(i == 0 && tokens[i] == bos());
  }
  return take_characters(bytes, true);
}

std::string_view Tokenizer::piece(Token token) const {
  return token >= 0 && token < size() ? impl_->vocabulary.piece(token) : std::string_view();
}

TokenType Tokenizer::type(Token token) const {
  return token >= 0 && token < size() ? impl_->vocabulary.type(token) : TokenType::Unused;
}

int Tokenizer::size() const { return impl_->vocabulary.size(); }
std::optional<Token> Tokenizer::bos() const { return impl_->vocabulary.bos(); }
std::optional<Token> Tokenizer::eos() const { return impl_->vocabulary.eos(); }
bool Tokenizer::adds_bos() const { return impl_->adds_bos; }
std::span<const Token> Tokenizer::end_tokens() const { return impl_->vocabulary.end_tokens(); }
bool Tokenizer::is_end(Token token) const { return std::ranges::binary_search(end_tokens(), token); }

}  // namespace temper
