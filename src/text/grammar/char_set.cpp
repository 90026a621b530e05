#include "text/grammar/char_set.h"

#include <algorithm>
#include <utility>

namespace temper::grammar {

CharSet::CharSet(std::vector<Range> ranges) : ranges_(std::move(ranges)) { normalize(); }

CharSet CharSet::complement() const {
  CharSet rest;
  char32_t first = 0;
  for (const Range range : ranges_) {
    if (range.first > first) rest.ranges_.push_back({first, range.first - 1});
    first = range.last + 1;
  }
  rest.ranges_.push_back({first, 0x10FFFF});
  rest.normalize();
  return rest;
}

CharSet CharSet::without(const CharSet& other) const {
  std::vector<Range> excluded = complement().ranges_;
  excluded.insert(excluded.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(excluded)).complement();
}

bool CharSet::contains(char32_t code) const {
  return std::ranges::any_of(ranges_, [=](Range range) { return code >= range.first && code <= range.last; });
}

void CharSet::normalize() {
  std::vector<Range> pieces;
  for (const Range range : std::exchange(ranges_, {})) {
    pieces.push_back({range.first, std::min<char32_t>(range.last, 0xD7FF)});
    pieces.push_back({std::max<char32_t>(range.first, 0xE000), range.last});
  }
  std::ranges::sort(pieces, {}, &Range::first);
  for (const Range range : pieces) {
    if (range.first > range.last) continue;
    if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
    ranges_.back().last = std::max(ranges_.back().last, range.last);
  }
}

}  // namespace temper::grammar
