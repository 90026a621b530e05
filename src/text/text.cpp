#include "text/text.h"

#include <algorithm>

namespace temper {
namespace {

// The first range that reaches past `offset`.
auto first_after(const std::vector<Text::Range>& ranges, size_t offset) {
  return std::ranges::upper_bound(ranges, offset, {}, &Text::Range::end);
}

}  // namespace

Text::Text(std::string bytes, bool untrusted) : bytes_(std::move(bytes)) {
  if (untrusted) mark(0, size());
}

bool Text::any_untrusted(size_t begin, size_t end) const {
  const auto range = first_after(untrusted_, begin);
  return begin < end && range != untrusted_.end() && range->begin < end;
}

void Text::append(std::string_view bytes, bool untrusted) {
  if (untrusted) mark(size(), size() + bytes.size());
  bytes_ += bytes;
}

void Text::append(const Text& other, size_t begin, size_t end) {
  for (auto range = first_after(other.untrusted_, begin); range != other.untrusted_.end() && range->begin < end;
       ++range) {
    mark(size() + std::max(range->begin, begin) - begin, size() + std::min(range->end, end) - begin);
  }
  bytes_.append(other.bytes_, begin, end - begin);
}

void Text::mark(size_t begin, size_t end) {
  if (begin == end) return;
  if (!untrusted_.empty() && untrusted_.back().end == begin) {
    untrusted_.back().end = end;
  } else {
    untrusted_.push_back({begin, end});
  }
}

}  // namespace temper
