#include "text/grammar/json_syntax.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/error.h"
#include "text/unicode.h"

namespace temper::grammar {
namespace {

constexpr int kMaxWholeDigits = 19;
constexpr int kExactDigits = 15;  // With no more than these, a number does not round to an excluded bound.
constexpr int kMaxIndent = 40;
constexpr size_t kMaxUnorderedMembers = 7;

// The numbers without a sign that have `length` digits before the point. A bound is given only if it has that many.
Node magnitudes_of_length(Grammar& grammar, bool integer, int length, const Bound* low, const Bound* high) {
  const std::string low_digits = low ? low->whole + low->fraction : "";
  const std::string high_digits = high ? high->whole + high->fraction : "";
  const auto digit = [](const std::string& digits, int at) { return at < std::ssize(digits) ? digits[at] : '0'; };
  const auto is_zero_from = [](const std::string& digits, int at) {
    return digits.find_first_not_of('0', at) == std::string::npos;
  };
  const int longest = static_cast<int>(std::max(low_digits.size(), high_digits.size()));
  const int most_digits = integer ? length : std::max({kExactDigits, length + 1, longest + 1});

  // [on the low bound][on the high bound]: whether the digits so far are those of the bound.
  std::array<std::array<Node, 2>, 2> after{};
  for (int at = most_digits; at >= 0; --at) {
    std::array<std::array<Node, 2>, 2> here{};
    for (int on_low = 0; on_low <= (low != nullptr); ++on_low) {
      for (int on_high = 0; on_high <= (high != nullptr); ++on_high) {
        const char first = on_low ? digit(low_digits, at) : at == 0 && length > 1 ? '1' : '0';
        const char last = on_high ? digit(high_digits, at) : '9';
        Node entry = grammar.bytes(first + 1, last - 1, after[0][0]);
        if (first <= last)
          entry = grammar.either(entry, grammar.bytes(first, first, after[on_low][on_high && first == last]));
        if (first < last) entry = grammar.either(entry, grammar.bytes(last, last, after[0][on_high]));
        if (at == length) entry = grammar.literal(".", entry);
        const bool high_enough = !on_low || (low->inclusive && is_zero_from(low_digits, at));
        const bool low_enough = !on_high || high->inclusive || !is_zero_from(high_digits, at);
        here[on_low][on_high] = grammar.either(entry, at >= length && high_enough && low_enough ? kEnd : kNever);
      }
    }
    after = here;
  }
  return after[low != nullptr][high != nullptr];
}

// The signs of the bounds are not read.
Node magnitudes(Grammar& grammar, bool integer, const Bound& low, const std::optional<Bound>& high) {
  const auto shortest = static_cast<int>(low.whole.size());
  const int limit = std::max(kMaxWholeDigits, shortest + 1);
  const int longest = high ? static_cast<int>(high->whole.size()) : limit;
  Node rule = kNever;
  for (int length = shortest; length <= std::min(longest, limit); ++length) {
    rule = grammar.either(rule, magnitudes_of_length(grammar, integer, length, length == shortest ? &low : nullptr,
                                                     high && length == longest ? &*high : nullptr));
  }
  return rule;
}

Node any_real(Grammar& grammar) {
  const Node digit = grammar.bytes('0', '9', kEnd);
  const Node power = grammar.repeat(digit, 1, 2, kEnd);
  const Node sign = grammar.character({{'+', '+'}, {'-', '-'}}, power);
  Node rest = grammar.either(grammar.character({{'E', 'E'}, {'e', 'e'}}, grammar.either(sign, power)), kEnd);
  rest = grammar.either(grammar.literal(".", grammar.repeat(digit, 1, 17, rest)), rest);
  rest = grammar.either(grammar.literal("0", rest),
                        grammar.bytes('1', '9', grammar.repeat(digit, 0, kMaxWholeDigits - 1, rest)));
  return grammar.either(grammar.literal("-", rest), rest);
}

// After "\u": four hexadecimal digits that are not a surrogate, or a pair of surrogates.
Node any_code(Grammar& grammar) {
  const Node hex = grammar.character({{'0', '9'}, {'A', 'F'}, {'a', 'f'}}, kEnd);
  const auto starting_with_d = [&](const CharSet& second, Node next) {
    return grammar.character({{'D', 'D'}, {'d', 'd'}}, grammar.character(second, grammar.repeat(hex, 2, 2, next)));
  };
  const Node low_half = grammar.literal("\\u", starting_with_d({{'C', 'F'}, {'c', 'f'}}, kEnd));
  const Node pair = starting_with_d({{'8', '9'}, {'A', 'B'}, {'a', 'b'}}, low_half);
  const Node not_d =
      grammar.character({{'0', '9'}, {'A', 'C'}, {'E', 'F'}, {'a', 'c'}, {'e', 'f'}}, grammar.repeat(hex, 3, 3, kEnd));
  return grammar.either(grammar.either(not_d, starting_with_d({{'0', '7'}}, kEnd)), pair);
}

// Has a node for each set of members that may have been written.
Node members_in_any_order(Grammar& grammar, std::span<const Member> members, Node more, Node separator) {
  std::vector<Node> after(size_t{1} << members.size());
  for (size_t written = after.size(); written-- > 0;) {
    Node member = kNever;
    bool complete = true;
    for (size_t i = 0; i < members.size(); ++i) {
      if ((written >> i & 1) != 0) continue;
      member = grammar.either(member, grammar.call(members[i].rule, after[written | 1 << i]));
      complete &= !members[i].required;
    }
    if (complete) member = grammar.either(member, more);
    after[written] = grammar.either(written == 0 ? member : grammar.call(separator, member), complete ? kEnd : kNever);
  }
  return after[0];
}

}  // namespace

Bound make_bound(std::string_view decimal, bool inclusive) {
  const bool minus = decimal.starts_with('-');
  decimal.remove_prefix(minus);
  const size_t point = std::min(decimal.find('.'), decimal.size());
  std::string fraction(decimal.substr(std::min(point + 1, decimal.size())));
  fraction.erase(fraction.find_last_not_of('0') + 1);
  const bool zero = decimal.find_first_not_of("0.") == std::string_view::npos;
  return {minus && !zero, std::string(decimal.substr(0, point)), fraction, inclusive};
}

Node number_rule(Grammar& grammar, bool integer, const std::optional<Bound>& least, const std::optional<Bound>& most) {
  if (!integer && !least && !most) return any_real(grammar);
  Node rule = kNever;
  if (!most || !most->negative) {
    rule = magnitudes(grammar, integer, least && !least->negative ? *least : make_bound("0", true), most);
  }
  if (!least || least->negative) {
    const Bound nearest = most && most->negative ? *most : make_bound("0", false);
    rule = grammar.either(rule, grammar.literal("-", magnitudes(grammar, integer, nearest, least)));
  }
  return rule;
}

Node string_character_rule(Grammar& grammar, const CharSet& set) {
  constexpr std::string_view kMeant = "\"\\/\b\f\n\r\t";
  constexpr std::string_view kWritten = "\"\\/bfnrt";
  const bool any = set.complement().ranges().empty();
  Node escape = any ? grammar.literal("u", any_code(grammar)) : kNever;
  for (size_t i = 0; i < kMeant.size(); ++i) {
    if (set.contains(kMeant[i])) escape = grammar.either(escape, grammar.literal(kWritten.substr(i, 1), kEnd));
  }
  const CharSet unescaped = set.without({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  return grammar.either(grammar.character(unescaped, kEnd), grammar.literal("\\", escape));
}

Node other_string_rule(Grammar& grammar, std::span<const std::string> names) {
  const Node quote = grammar.literal("\"", kEnd);
  const Node rest = grammar.repeat(string_character_rule(grammar, CharSet::all()), 0, kUnbounded, quote);
  if (names.empty()) return grammar.literal("\"", rest);
  const Node entry = grammar.declare();
  std::vector<std::pair<Node, std::vector<std::string_view>>> open = {{entry, {names.begin(), names.end()}}};
  while (!open.empty()) {
    const auto [node, tails] = std::move(open.back());
    open.pop_back();
    std::map<char32_t, std::vector<std::string_view>> by_character;
    for (const std::string_view tail : tails) {
      if (!tail.empty()) by_character[first_char(tail).code].push_back(tail.substr(first_char(tail).size));
    }
    Node ways = std::ranges::any_of(tails, &std::string_view::empty) ? kNever : quote;
    std::vector<CharSet::Range> taken;
    for (auto& [code, longer] : by_character) {
      taken.push_back({code, code});
      const Node next = open.emplace_back(grammar.declare(), std::move(longer)).first;
      ways = grammar.either(ways, grammar.call(string_character_rule(grammar, CharSet::of(code)), next));
    }
    const Node other = string_character_rule(grammar, CharSet(std::move(taken)).complement());
    grammar.define(node, grammar.either(ways, grammar.call(other, rest)));
  }
  return grammar.literal("\"", entry);
}

Node space_rule(Grammar& grammar) {
  const Node indent = grammar.repeat(grammar.character({{'\t', '\t'}, {' ', ' '}}, kEnd), 0, kMaxIndent, kEnd);
  return grammar.either(grammar.either(grammar.literal(" ", kEnd), grammar.literal("\n", indent)), kEnd);
}

Node members_rule(Grammar& grammar, std::span<const Member> members, Node extra, Node separator, bool any_order) {
  Node member = grammar.call(extra, grammar.repeat(grammar.call(separator, extra), 0, kUnbounded, kEnd));
  if (any_order && members.size() <= kMaxUnorderedMembers) {
    return members_in_any_order(grammar, members, member, separator);
  }
  Node end = kEnd;  // Until a later member is required.
  for (auto at = members.rbegin(); at != members.rend(); ++at) {
    const Node own = grammar.call(at->rule, grammar.either(grammar.call(separator, member), end));
    member = at->required ? own : grammar.either(own, member);
    if (at->required) end = kNever;
  }
  return grammar.either(member, end);
}

}  // namespace temper::grammar
