#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/hash_index.h"
#include "text/tokenizer.h"

namespace temper {

constexpr Token kNoToken = HashIndex::kAbsent;

// What tokenizer.json can say and GGUF has no key for. Both are bools.
constexpr std::string_view kNfcKey = "tokenizer.temper.nfc";
constexpr std::string_view kPrefixOnlyFirstKey = "tokenizer.temper.space_prefix_only_first";

// Whether a token is written as "<|name|>", with either width of bar, as markers of turns are.
bool looks_like_marker(std::string_view spelling);
// Whether a token of this spelling ends a reply in any model, although few files list them all.
bool is_end_marker(std::string_view spelling);

// Appends the bytes that a byte-level spelling such as "Ġa" stands for.
void append_unspelled(std::string_view spelling, std::string& bytes);
// Appends `text` with SentencePiece's "▁" as the space that it stands for.
void append_unescaped(std::string_view text, std::string& bytes);

// What each token stands for, and which have a special role.
class Vocabulary {
 public:
  enum class Kind { BytePair, SentencePiece };

  explicit Vocabulary(const Metadata& metadata);

  Kind kind() const { return kind_; }
  int size() const { return static_cast<int>(types_.size()); }
  TokenType type(Token token) const { return types_[token]; }
  std::string_view piece(Token token) const {
    return std::string_view(pieces_).substr(offsets_[token], offsets_[token + 1] - offsets_[token]);
  }

  // The token for these bytes, or kNoToken. Never a control token, so no merge can make one.
  Token find(std::string_view bytes) const;
  // The token for one byte; failing that, the unknown token of SentencePiece, or kNoToken.
  Token byte_token(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }

  std::optional<Token> bos() const { return bos_; }
  std::optional<Token> eos() const { return eos_; }
  const std::vector<Token>& end_tokens() const { return end_tokens_; }

 private:
  void read_types(const Metadata& metadata);
  void read_roles(const Metadata& metadata, std::span<const std::string> spellings);
  void read_pieces(std::span<const std::string> spellings);
  void index_pieces();

  Kind kind_;
  std::vector<TokenType> types_;
  std::string pieces_;
  std::vector<size_t> offsets_;  // Into pieces_: one a token, and the end.
  HashIndex index_;
  std::array<Token, 256> byte_tokens_{};
  std::optional<Token> bos_;
  std::optional<Token> eos_;
  std::vector<Token> end_tokens_;
};

// The id under "tokenizer.ggml.<role>_token_id", or SentencePiece's usual one.
std::optional<Token> special_token(const Metadata& metadata, std::string_view role);

}  // namespace temper
