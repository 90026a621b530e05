#include "text/added_tokens.h"

#include <set>

#include "core/error.h"
#include "files/metadata.h"
#include "text/unicode.h"

namespace temper {
namespace {

// Unicode's White_Space, which lacks four separators that Python counts.
bool is_white(Utf8Char next) { return is_space(next.code) && (next.code < 0x1C || next.code > 0x1F); }
bool is_in_word(Utf8Char next) { return is_letter(next.code) || is_digit(next.code) || next.code == '_'; }

}  // namespace

bool AddedTokens::Entry::stands_at(std::string_view text, size_t offset) const {
  if (!is_whole_word) return true;
  const std::string_view after = text.substr(offset + spelling.size());
  return (offset == 0 || !is_in_word(last_char(text.substr(0, offset)))) &&
         (after.empty() || !is_in_word(first_char(after)));
}

std::string_view AddedTokens::Entry::trim_before(std::string_view text) const {
  while (takes_space_before && !text.empty() && is_white(last_char(text))) text.remove_suffix(last_char(text).size);
  return text;
}

std::string_view AddedTokens::Entry::trim_after(std::string_view text) const {
  while (takes_space_after && !text.empty() && is_white(first_char(text))) text.remove_prefix(first_char(text).size);
  return text;
}

AddedTokens::AddedTokens(const Vocabulary& vocabulary, const Metadata& metadata) {
  const std::span<const std::string> spellings = metadata.get_strings("tokenizer.ggml.tokens");
  std::array<std::set<int64_t>, kAddedTokenOptions.size()> with_option;
  for (size_t i = 0; i < with_option.size(); ++i) {
    if (!metadata.contains(kAddedTokenOptions[i].second)) continue;
    for (const int64_t id : metadata.get_ints(kAddedTokenOptions[i].second)) with_option[i].insert(id);
  }
  constexpr size_t kMaxBytes = 1024;  // Bounds the work at each byte of a text.
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const TokenType type = vocabulary.type(token);
    const std::string& spelling = spellings[token];
    if (type != TokenType::Control && type != TokenType::Unknown && type != TokenType::UserDefined) continue;
    if (spelling.empty() || spelling.find('\0') != std::string::npos) continue;
    require(spelling.size() <= kMaxBytes, "the added token {} has {} bytes, past the limit of {}", token,
            spelling.size(), kMaxBytes);
    entries_.push_back({spelling, token, with_option[0].contains(token), with_option[1].contains(token),
                        with_option[2].contains(token)});
    first_bytes_.set(static_cast<unsigned char>(spelling[0]));
  }
  std::ranges::stable_sort(entries_, {}, &Entry::spelling);
}

}  // namespace temper
