#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace temper {

class Metadata;
class Text;

using Token = int32_t;

constexpr size_t kMaxTextBytes = 256'000'000;  // Of one text to encode.

// GGUF's ids for the kinds of token. Control and Unknown tokens are markers; a UserDefined one, such as <think>, is
// ordinary text that is matched whole.
enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

struct EncodeOptions {
  bool add_special = true;    // Starts with exactly one BOS, and ends with one EOS, if the vocabulary asks for them.
  bool parse_special = true;  // Text that spells a control token becomes that token.
};

// Byte-level BPE or SentencePiece. Immutable, and safe to share between threads.
class Tokenizer {
 public:
  // From the "tokenizer.ggml.*" keys. It keeps no reference to `metadata`.
  explicit Tokenizer(const Metadata& metadata);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;
  // A rendered chat: only the template's own bytes can spell a control token. BOS is as above; EOS is never added.
  std::vector<Token> encode_prompt(const Text& prompt) const;

  // The inverse of encode(), as valid UTF-8. Control tokens are left out unless `show_special` is set.
  std::string decode(std::span<const Token> tokens, bool show_special = false) const;
  // The bytes that a token stands for, which may be part of a character; for a control token, its spelling.
  // Empty for an id outside the vocabulary: a model's output is often padded past it.
  std::string_view piece(Token token) const;
  TokenType type(Token token) const;  // Unused, outside the vocabulary.
  bool is_control(Token token) const { return type(token) == TokenType::Control || type(token) == TokenType::Unknown; }

  int size() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  bool adds_bos() const;
  // Every token that ends a reply: end of text, of turn and of message.
  std::span<const Token> end_tokens() const;
  bool is_end(Token token) const;

 private:
  struct Impl;
  std::unique_ptr<const Impl> impl_;
};

}  // namespace temper
