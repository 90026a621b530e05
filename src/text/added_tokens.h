#pragma once

#include <algorithm>
#include <bitset>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace temper {

// The control and user-defined tokens, which are found in text by their spelling before the rest is encoded.
class AddedTokens {
 public:
  struct Entry {
    std::string spelling;
    Token token;
  };

  AddedTokens(const Vocabulary& vocabulary, std::span<const std::string> spellings);

  // The longest entry that starts `text` and that `accept` agrees to, or null.
  template <class Accept>
  const Entry* match(std::string_view text, Accept accept) const {
    if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
    const Entry* longest = nullptr;
    std::span<const Entry> candidates = entries_;  // Those that agree with the text so far, shortest first.
    for (size_t at = 0; at < text.size() && !candidates.empty(); ++at) {
      // The terminating zero of an entry that has ended sorts first, and no entry has a zero inside it.
      if (text[at] == '\0') break;
      const auto byte_of = [at](const Entry& entry) { return static_cast<unsigned char>(entry.spelling[at]); };
      candidates = std::ranges::equal_range(candidates, static_cast<unsigned char>(text[at]), {}, byte_of);
      if (!candidates.empty() && candidates[0].spelling.size() == at + 1 && accept(candidates[0])) {
        longest = candidates.data();
      }
    }
    return longest;
  }

 private:
  std::vector<Entry> entries_;  // Sorted by spelling.
  std::bitset<256> first_bytes_;
};

}  // namespace temper
