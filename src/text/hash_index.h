#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace temper {

// An open-addressed table of positions in an array that the caller keeps. A vocabulary has some 400,000 tokens and
// merges, and start-up waits for them: a node apiece would take several times as long.
class HashIndex {
 public:
  static constexpr int32_t kAbsent = -1;

  explicit HashIndex(size_t capacity = 0) : slots_(std::bit_ceil(2 * capacity + 2), kAbsent) {}

  // `is_key(position)` says whether the caller's item at `position` has the key that gave `hash`.
  template <class IsKey>
  int32_t find(uint64_t hash, IsKey is_key) const {
    return slots_[probe(hash, is_key)];
  }

  // A key that is already there keeps its first position.
  template <class IsKey>
  void insert(uint64_t hash, IsKey is_key, int32_t position) {
    int32_t& slot = slots_[probe(hash, is_key)];
    if (slot == kAbsent) slot = position;
  }

 private:
  template <class IsKey>
  size_t probe(uint64_t hash, IsKey is_key) const {
    const size_t mask = slots_.size() - 1;
    size_t at = (hash * 0x9E3779B97F4A7C15) >> std::countl_zero(mask);  // The high bits depend on the whole hash.
    while (slots_[at] != kAbsent && !is_key(slots_[at])) at = (at + 1) & mask;
    return at;
  }

  std::vector<int32_t> slots_;
};

}  // namespace temper
