#include "engine/speculation/ngram_drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace temper {
namespace {

constexpr int kKeyTokens = 2;
constexpr int kLongestMatch = 32;  // A longer one is no better evidence.
constexpr int kMostCandidates = 32;

size_t hash_before(std::span<const Token> tokens, int64_t place) {
  return scramble(static_cast<uint64_t>(tokens[place - 2]) << 32 | static_cast<uint32_t>(tokens[place - 1]));
}

// How many tokens before `place` equal the last ones.
int match_before(std::span<const Token> tokens, int64_t place) {
  const std::span<const Token> before = tokens.first(place).last(std::min<int64_t>(place, kLongestMatch));
  return static_cast<int>(std::mismatch(before.rbegin(), before.rend(), tokens.rbegin()).first - before.rbegin());
}

}  // namespace

Offer NgramDrafter::offer(const Job& job) {
  const std::span<const Token> tokens = job.tokens;
  const int64_t length = std::ssize(tokens);
  Index& index = indexes_[&job];
  if (index.latest.size() < tokens.size()) {
    index.latest.assign(std::bit_ceil(2 * tokens.size() + 1024), 0);
    index.earlier.assign(kKeyTokens, 0);
  }
  const auto chain = [&](int64_t place) -> int32_t& {
    return index.latest[hash_before(tokens, place) & (index.latest.size() - 1)];
  };
  for (auto place = static_cast<int32_t>(index.earlier.size()); place < length; ++place) {
    index.earlier.push_back(std::exchange(chain(place), place));
  }

  // The passage that was being copied wins a tie, and is found however common its last pair is.
  index.source = index.source > 0 ? index.source + length - index.source_for : 0;
  index.source_for = length;
  int best = match_before(tokens, index.source);
  int32_t place = chain(length);
  for (int tried = 0; place > 0 && tried < kMostCandidates && best < kLongestMatch; ++tried) {
    if (const int match = match_before(tokens, place); match > best) {
      best = match;
      index.source = place;
    }
    place = index.earlier[place];
  }
  if (best < kKeyTokens) return {};
  return {.most = kMaxDraft, .matched = best - kKeyTokens};
}

void NgramDrafter::draft(std::span<const Order> orders) {
  for (const auto& [job, count] : orders) {
    const int64_t source = indexes_.at(job).source;
    const int64_t period = std::ssize(job->tokens) - source;  // A copy that reaches the end runs on into itself.
    for (int i = 0; i < count; ++i) job->draft.push_back(job->tokens[source + i % period]);
  }
}

}  // namespace temper
