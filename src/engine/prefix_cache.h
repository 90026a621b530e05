#pragma once

#include <list>
#include <span>

#include "engine/sequence.h"

namespace temper {

int64_t common_prefix(std::span<const Token> a, std::span<const Token> b);

// Sequences that nobody is continuing, kept for prompts that start as they do. The least recently used gives way.
class PrefixCache {
 public:
  PrefixCache(PageAllocator& pages, int64_t most_entries) : pages_(pages), most_entries_(most_entries) {}

  // A sequence with these adapters that holds as much of the start of `tokens` as any entry can give.
  Sequence take(std::span<const Token> tokens, const AdapterScales& adapters);
  // What follows its first `prompt_length` tokens is a reply, which is given up more readily.
  void keep(Sequence sequence, int64_t prompt_length);
  // Frees pages from the ends of the oldest entries. Returns whether `pages` are then free.
  bool make_room(int64_t pages);

 private:
  struct Entry {
    Sequence sequence;
    int64_t prompt_length;
  };

  PageAllocator& pages_;
  int64_t most_entries_;
  std::list<Entry> entries_;  // The latest used first.
};

}  // namespace temper
