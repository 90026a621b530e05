#include "text/added_tokens.h"

#include "core/error.h"

namespace temper {

AddedTokens::AddedTokens(const Vocabulary& vocabulary, std::span<const std::string> spellings) {
  constexpr size_t kMaxBytes = 1024;  // Bounds the work at each byte of a text.
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const TokenType type = vocabulary.type(token);
    const std::string& spelling = spellings[token];
    if (type != TokenType::Control && type != TokenType::Unknown && type != TokenType::UserDefined) continue;
    if (spelling.empty() || spelling.find('\0') != std::string::npos) continue;
    require(spelling.size() <= kMaxBytes, "the added token {} has {} bytes, past the limit of {}", token,
            spelling.size(), kMaxBytes);
    entries_.push_back({spelling, token});
    first_bytes_.set(static_cast<unsigned char>(spelling[0]));
  }
  std::ranges::stable_sort(entries_, {}, &Entry::spelling);
}

}  // namespace temper
