#include "text/grammar/grammar.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/error.h"
#include "text/unicode.h"

namespace temper::grammar {
namespace {

using Kind = Grammar::Step::Kind;

// One byte, which leads to its entry of `targets`.
Node dispatch(Grammar& grammar, const std::array<Node, 256>& targets) {
  Node entry = kNever;
  for (int low = 0, high = 0; low < 256; low = ++high) {
    while (high < 255 && targets[high + 1] == targets[low]) ++high;
    entry = grammar.either(grammar.bytes(low, high, targets[low]), entry);
  }
  return entry;
}

}  // namespace

Node Grammar::add(const Step& step) {
  require(std::ssize(steps_) < kMaxNodes, "it is too large: it needs more than {} states", kMaxNodes);
  steps_.push_back(step);
  return static_cast<Node>(steps_.size() - 1);
}

Node Grammar::bytes(int low, int high, Node next) {
  if (next == kNever || low > high) return kNever;
  return add({Kind::Byte, static_cast<uint8_t>(low), static_cast<uint8_t>(high), next});
}

Node Grammar::literal(std::string_view text, Node next) {
  for (auto byte = text.rbegin(); byte != text.rend(); ++byte) {
    next = bytes(static_cast<uint8_t>(*byte), static_cast<uint8_t>(*byte), next);
  }
  return next;
}

Node Grammar::either(Node one, Node other) {
  if (one == kNever || other == kNever) return one == kNever ? other : one;
  return add({.kind = Kind::Either, .next = one, .other = other});
}

Node Grammar::call(Node rule, Node next) {
  if (rule == kNever || next == kNever) return kNever;
  return next == kEnd ? rule : add({.kind = Kind::Call, .next = next, .other = rule});
}

Node Grammar::define(Node declared, Node definition) {
  steps_[declared] = {.kind = Kind::Either, .next = definition};
  return declared;
}

Node Grammar::character(const CharSet& set, Node next) {
  Node entry = kNever;
  for (const auto& [first, last] : set.ranges()) entry = either(utf8_range(first, last, next), entry);
  return entry;
}

// Splits the range until each of its bytes varies freely between that of the first character and that of the last.
Node Grammar::utf8_range(char32_t first, char32_t last, Node next) {
  const auto split_after = [&](char32_t middle) {
    return either(utf8_range(first, middle, next), utf8_range(middle + 1, last, next));
  };
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && last > longest) return split_after(longest);
  }
  for (char32_t tail = 0x3F; first > 0x7F && (first | tail) != (last | tail); tail = tail << 6 | 0x3F) {
    if ((first & tail) != 0) return split_after(first | tail);
    if ((last & tail) != tail) return split_after((last & ~tail) - 1);
  }
  const std::string low = to_utf8(first);
  const std::string high = to_utf8(last);
  for (size_t i = low.size(); i-- > 0;) next = bytes(static_cast<uint8_t>(low[i]), static_cast<uint8_t>(high[i]), next);
  return next;
}

Node Grammar::repeat(Node rule, int64_t least, int64_t most, Node next) {
  require(least <= kMaxRepeats, "it asks for at least {} of something; the limit is {}", least, kMaxRepeats);
  if (least > most) return kNever;
  // These would go through their counts without making a node, and so without meeting the limit.
  if (rule == kNever || rule == kEnd || next == kNever) return rule == kNever && least > 0 ? kNever : next;
  Node entry = next;
  if (most == kUnbounded) {
    entry = declare();
    define(entry, either(call(rule, entry), next));
  } else {
    for (int64_t count = least; count < std::min(most, kMaxRepeats); ++count) entry = either(call(rule, entry), next);
  }
  for (int64_t count = 0; count < least; ++count) entry = call(rule, entry);
  return entry;
}

Node Grammar::until(std::string_view marker, Node next, Node otherwise) {
  std::vector<Node> matched(marker.size() + 1, next);  // [n]: the last n bytes are the marker's first.
  for (size_t n = 0; n < marker.size(); ++n) matched[n] = declare();
  for (size_t n = 0; n < marker.size(); ++n) {
    std::array<Node, 256> targets;
    targets.fill(matched[0]);
    for (size_t kept = 0; kept <= n; ++kept) {
      if (marker.substr(0, n).ends_with(marker.substr(0, kept))) {
        targets[static_cast<uint8_t>(marker[kept])] = matched[kept + 1];
      }
    }
    define(matched[n], either(dispatch(*this, targets), otherwise));
  }
  return matched[0];
}

Node Grammar::unless(std::vector<std::string_view> prefixes, std::string_view ignored) {
  const Node anything = repeat(bytes(0, 255, kEnd), 0, kUnbounded, kEnd);
  const Node entry = declare();
  std::vector<std::pair<Node, std::vector<std::string_view>>> open = {{entry, std::move(prefixes)}};
  while (!open.empty()) {
    auto [node, rests] = std::move(open.back());
    open.pop_back();
    for (std::string_view& rest : rests) rest.remove_prefix(std::min(rest.find_first_not_of(ignored), rest.size()));
    if (std::ranges::any_of(rests, &std::string_view::empty)) continue;
    std::map<uint8_t, std::vector<std::string_view>> by_byte;
    for (const std::string_view rest : rests) by_byte[rest.front()].push_back(rest.substr(1));
    std::array<Node, 256> targets;
    targets.fill(anything);
    for (const uint8_t byte : ignored) targets[byte] = node;
    for (auto& [byte, tails] : by_byte) open.emplace_back(targets[byte] = declare(), std::move(tails));
    define(node, either(dispatch(*this, targets), kEnd));
  }
  return entry;
}

bool Grammar::finish(Node start) {
  // The users of each node, as linked lists: use 2n is node n's `next`, and 2n + 1 its `other`.
  std::vector<int32_t> first_use(steps_.size(), -1);
  std::vector<int32_t> next_use(2 * steps_.size());
  for (int32_t use = 0; use < std::ssize(next_use); ++use) {
    const Step& step = steps_[use / 2];
    next_use[use] = std::exchange(first_use[use % 2 == 0 ? step.next : step.other], use);
  }
  std::vector<bool> live(steps_.size());
  live[kEnd] = true;
  for (std::vector<Node> found = {kEnd}; !found.empty();) {
    const Node node = found.back();
    found.pop_back();
    for (int32_t use = first_use[node]; use >= 0; use = next_use[use]) {
      const Step& user = steps_[use / 2];
      if (live[use / 2] || (user.kind == Kind::Call && !(live[user.next] && live[user.other]))) continue;
      live[use / 2] = true;
      found.push_back(use / 2);
    }
  }
  for (size_t node = 0; node < steps_.size(); ++node) {
    if (!live[node]) steps_[node] = {};
  }
  start_ = start;
  return live[start];
}

}  // namespace temper::grammar
