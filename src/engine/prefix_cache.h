#pragma once

#include <list>
#include <span>
#include <utility>

#include "engine/sequence.h"

namespace temper {

int64_t common_prefix(std::span<const Token> a, std::span<const Token> b);

// Sequences that nobody is continuing, kept for prompts that start as they do. The least recently used gives way.
// A recurrent sequence cannot be cut short, so it serves only prompts that start with all of it.
class PrefixCache {
 public:
  struct Match {
    int64_t usable = 0;  // Tokens, to within a page.
    int64_t seen = 0;    // The longest start that any entry has, usable or not.
  };

  // It has fewer entries if they would not leave states for `running` sequences.
  PrefixCache(PageAllocator& pages, int64_t most_entries, int64_t running);

  bool enabled() const { return most_entries_ > 0; }
  Match match(std::span<const Token> tokens, const AdapterScales& adapters) { return search(tokens, adapters).second; }
  // A sequence with these adapters that holds as much of the start of `tokens` as any entry can give.
  Sequence take(std::span<const Token> tokens, const AdapterScales& adapters);
  // What follows its first `prompt_length` tokens is a reply, which is given up more readily.
  void keep(Sequence sequence, int64_t prompt_length);
  // Shares the full pages of one that goes on.
  void keep_fork(const Sequence& sequence);
  // Frees pages from the ends of the oldest entries. Returns whether `pages` are then free.
  bool make_room(int64_t pages);

 private:
  struct Entry {
    Sequence sequence;
    int64_t prompt_length;
  };

  using Entries = std::list<Entry>;

  std::pair<Entries::iterator, Match> search(std::span<const Token> tokens, const AdapterScales& adapters);
  bool covers(const Sequence& sequence, const Sequence& start) const;

  PageAllocator& pages_;
  int64_t most_entries_;
  Entries entries_;  // The latest used first.
};

}  // namespace temper
