#include "text/vocabulary.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "files/file_io.h"
#include "files/metadata.h"
#include "text/unicode.h"

namespace temper {
namespace {

// Byte-level BPE spells a printable Latin-1 byte as itself, and the others, in order, from U+0100 up.
constexpr auto kByteOfSpelling = [] {
  std::array<int16_t, 0x144> bytes{};
  bytes.fill(-1);
  int stand_in = 0x100;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : stand_in++] = byte;
  }
  return bytes;
}();

Vocabulary::Kind read_kind(const Metadata& metadata) {
  const std::string_view model = metadata.find_string("tokenizer.ggml.model").value_or("none");
  if (model == "gpt2") return Vocabulary::Kind::BytePair;
  if (model == "llama") return Vocabulary::Kind::SentencePiece;
  require(model != "none" && model != "no_vocab", "the model has no tokenizer");
  fail("the tokenizer {} is not supported; the supported ones are gpt2 (byte-level BPE) and llama (SentencePiece)",
       quote(model));
}

// The byte in "<0x0A>".
std::optional<char> spelled_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

bool is_any_of(std::string_view spelling, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, spelling) != names.end();
}

}  // namespace

bool looks_like_marker(std::string_view spelling) {
  return (spelling.starts_with("<|") && spelling.ends_with("|>")) ||
         (spelling.starts_with("<｜") && spelling.ends_with("｜>"));
}

bool is_end_marker(std::string_view spelling) {
  return is_any_of(
      spelling, {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|return|>",
                 "<|call|>", "<end_of_turn>", "<end_of_utterance>", "<｜end▁of▁sentence｜>"});
}

void append_unspelled(std::string_view spelling, std::string& bytes) {
  while (!spelling.empty()) {
    const Utf8Char next = first_char(spelling);
    if (next.code < kByteOfSpelling.size() && kByteOfSpelling[next.code] >= 0) {
      bytes += static_cast<char>(kByteOfSpelling[next.code]);
    } else {
      bytes += spelling.substr(0, next.size);
    }
    spelling.remove_prefix(next.size);
  }
}

void append_unescaped(std::string_view text, std::string& bytes) {
  constexpr std::string_view kSpace = "▁";
  for (size_t at = 0; (at = text.find(kSpace)) != std::string_view::npos; text.remove_prefix(at + kSpace.size())) {
    bytes.append(text, 0, at).push_back(' ');
  }
  bytes += text;
}

std::optional<Token> special_token(const Metadata& metadata, std::string_view role) {
  std::optional<int64_t> id = metadata.find_int(fmt::format("tokenizer.ggml.{}_token_id", role));
  if (!id && metadata.find_string("tokenizer.ggml.model") == "llama") {
    if (role == "unknown") id = 0;
    if (role == "bos") id = 1;
    if (role == "eos") id = 2;
  }
  // Converters write an id out of range, such as -1, to mean none.
  if (!id || *id < 0 || *id >= std::ssize(metadata.get_strings("tokenizer.ggml.tokens"))) return std::nullopt;
  return static_cast<Token>(*id);
}

Vocabulary::Vocabulary(const Metadata& metadata) : kind_(read_kind(metadata)) {
  const std::span<const std::string> spellings = metadata.get_strings("tokenizer.ggml.tokens");
  require(!spellings.empty(), "the tokenizer has no tokens");
  types_.assign(spellings.size(), TokenType::Normal);
  read_types(metadata);
  read_roles(metadata, spellings);
  byte_tokens_.fill(kind_ == Kind::SentencePiece ? special_token(metadata, "unknown").value_or(kNoToken) : kNoToken);
  read_pieces(spellings);
  index_pieces();
}

void Vocabulary::read_types(const Metadata& metadata) {
  if (!metadata.contains("tokenizer.ggml.token_type")) return;
  const std::vector<int64_t> ids = metadata.get_ints("tokenizer.ggml.token_type");
  require(ids.size() >= types_.size(), "the tokenizer has {} tokens but {} token types", types_.size(), ids.size());
  for (Token token = 0; token < size(); ++token) {
    const bool known = ids[token] >= 1 && ids[token] <= static_cast<int>(TokenType::Byte);
    types_[token] = known ? static_cast<TokenType>(ids[token]) : TokenType::Unused;
  }
}

void Vocabulary::read_roles(const Metadata& metadata, std::span<const std::string> spellings) {
  bos_ = special_token(metadata, "bos");
  eos_ = special_token(metadata, "eos");
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    if (const std::optional<Token> token = special_token(metadata, role)) end_tokens_.push_back(*token);
  }
  // In OpenAI's harmony format, <|end|> closes a message in the middle of a reply.
  const bool harmony = std::ranges::find(spellings, "<|return|>") != spellings.end();
  for (Token token = 0; token < size(); ++token) {
    const std::string_view spelling = spellings[token];
    // These could be ordinary text, so they count only where the file calls them control tokens.
    const bool marked_end =
        types_[token] == TokenType::Control && is_any_of(spelling, {"</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]",
                                                                    "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"});
    if (marked_end || (is_end_marker(spelling) && !(harmony && spelling == "<|end|>"))) end_tokens_.push_back(token);
  }
  std::ranges::sort(end_tokens_);
  end_tokens_.erase(std::unique(end_tokens_.begin(), end_tokens_.end()), end_tokens_.end());

  // Older files give some of these the type of text, which would let a message end its own turn.
  const auto make_control = [&](Token token) {
    const bool bracketed = spellings[token].starts_with('<') && spellings[token].ends_with('>');
    if (types_[token] == TokenType::UserDefined || (types_[token] == TokenType::Normal && bracketed)) {
      types_[token] = TokenType::Control;
    }
  };
  std::ranges::for_each(end_tokens_, make_control);
  if (bos_) make_control(*bos_);
}

void Vocabulary::read_pieces(std::span<const std::string> spellings) {
  offsets_.reserve(spellings.size() + 1);
  offsets_.push_back(0);
  for (Token token = 0; token < size(); ++token) {
    const std::string_view spelling = spellings[token];
    TokenType& type = types_[token];
    const bool is_text = type == TokenType::Normal || type == TokenType::UserDefined;
    const bool may_be_byte = type == TokenType::Byte || (is_text && kind_ == Kind::SentencePiece);
    if (const std::optional<char> byte = may_be_byte ? spelled_byte(spelling) : std::nullopt) {
      type = TokenType::Byte;
      byte_tokens_[static_cast<unsigned char>(*byte)] = token;
      pieces_ += *byte;
    } else if (is_text && kind_ == Kind::SentencePiece) {
      append_unescaped(spelling, pieces_);
    } else if (type == TokenType::Normal) {
      append_unspelled(spelling, pieces_);
    } else if (type != TokenType::Unused) {
      pieces_ += spelling;
    }
    offsets_.push_back(pieces_.size());
  }
}

void Vocabulary::index_pieces() {
  index_ = HashIndex(types_.size());
  const auto index_all = [&](TokenType type) {
    for (Token token = 0; token < size(); ++token) {
      if (types_[token] != type) continue;
      const std::string_view bytes = piece(token);
      index_.insert(std::hash<std::string_view>()(bytes), [&](Token other) { return piece(other) == bytes; }, token);
      if (kind_ == Kind::BytePair && bytes.size() == 1) byte_tokens_[static_cast<unsigned char>(bytes[0])] = token;
    }
  };
  index_all(TokenType::Normal);
  if (kind_ == Kind::SentencePiece) index_all(TokenType::UserDefined);
}

Token Vocabulary::find(std::string_view bytes) const {
  return index_.find(std::hash<std::string_view>()(bytes), [&](Token token) { return piece(token) == bytes; });
}

}  // namespace temper
