#include "engine/prefix_cache.h"

#include <algorithm>

#include "ops/kv_cache.h"

namespace temper {

int64_t common_prefix(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// One more state is needed for a moment, between a fork and the eviction that it causes.
PrefixCache::PrefixCache(PageAllocator& pages, int64_t most_entries, int64_t running)
    : pages_(pages), most_entries_(std::max<int64_t>(std::min(most_entries, pages.free_states() - running - 1), 0)) {}

auto PrefixCache::search(std::span<const Token> tokens, const AdapterScales& adapters)
    -> std::pair<Entries::iterator, Match> {
  auto best = entries_.end();
  Match match;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->sequence.adapters() != adapters) continue;
    const int64_t common = common_prefix(tokens, entry->sequence.tokens());
    match.seen = std::max(match.seen, common);
    if (common <= match.usable || (pages_.recurrent() && common < entry->sequence.length())) continue;
    best = entry;
    match.usable = common;
  }
  return {best, match};
}

Sequence PrefixCache::take(std::span<const Token> tokens, const AdapterScales& adapters) {
  const auto [best, match] = search(tokens, adapters);
  const int64_t common = match.usable;
  if (common == 0) return Sequence(pages_, adapters);

  // Only whole pages can be shared. The rest of the match is had by taking the entry itself, if little is lost by it.
  Sequence shared = best->sequence.fork(common);
  const bool little_lost = common + 1 >= best->prompt_length || pages_for(common) == pages_for(best->sequence.length());
  if (shared.length() == common || !little_lost) {
    if (shared.length() > 0) entries_.splice(entries_.begin(), entries_, best);
    return shared;
  }
  Sequence taken = std::move(best->sequence);
  entries_.erase(best);
  taken.truncate(common);
  keep(std::move(shared), common);
  return taken;
}

// Whether `sequence` serves every prompt that `start` serves.
bool PrefixCache::covers(const Sequence& sequence, const Sequence& start) const {
  return (!pages_.recurrent() || sequence.length() == start.length()) && sequence.adapters() == start.adapters() &&
         common_prefix(sequence.tokens(), start.tokens()) == start.length();
}

void PrefixCache::keep_fork(const Sequence& sequence) {
  if (enabled()) keep(sequence.fork(sequence.length()), sequence.length());
}

void PrefixCache::keep(Sequence sequence, int64_t prompt_length) {
  if (sequence.length() == 0) return;
  const auto holder = std::ranges::find_if(entries_, [&](const Entry& e) { return covers(e.sequence, sequence); });
  if (holder != entries_.end()) return entries_.splice(entries_.begin(), entries_, holder);
  entries_.remove_if([&](const Entry& entry) { return covers(sequence, entry.sequence); });
  entries_.push_front({std::move(sequence), prompt_length});
  if (std::ssize(entries_) > most_entries_) entries_.pop_back();
}

bool PrefixCache::make_room(int64_t pages) {
  while (pages_.free_pages() < pages && !entries_.empty()) {
    Sequence& oldest = entries_.back().sequence;
    oldest.truncate((std::ssize(oldest.pages()) - 1) * kPageTokens);
    if (oldest.length() == 0) entries_.pop_back();
  }
  return pages_.free_pages() >= pages;
}

}  // namespace temper
