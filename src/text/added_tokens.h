#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace temper {

// Options of tokenizer.json's added tokens, and the keys that list the ids which have them.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kAddedTokenOptions = {
    {{"lstrip", "tokenizer.temper.lstrip_token_ids"},
     {"rstrip", "tokenizer.temper.rstrip_token_ids"},
     {"single_word", "tokenizer.temper.single_word_token_ids"}}};

// The control and user-defined tokens, which are found in text by their spelling before the rest is encoded.
class AddedTokens {
 public:
  struct Entry {
    std::string spelling;
    Token token;
    bool takes_space_before = false;
    bool takes_space_after = false;
    bool is_whole_word = false;

    // Whether it counts where it is spelled, at `offset`.
    bool stands_at(std::string_view text, size_t offset) const;
    // The text before it and the text after it, less what it takes of them.
    std::string_view trim_before(std::string_view text) const;
    std::string_view trim_after(std::string_view text) const;
  };

  AddedTokens(const Vocabulary& vocabulary, const Metadata& metadata);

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
