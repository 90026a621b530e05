#include "text/grammar/regex.h"

#include <charconv>
#include <optional>

#include "core/error.h"
#include "files/file_io.h"
#include "text/unicode.h"

namespace temper::grammar {
namespace {

constexpr int kMaxGroupDepth = 32;
constexpr size_t kMaxPatternBytes = 8192;

// The set of \d, \w or \s, or of its capital.
std::optional<CharSet> named_class(char32_t letter) {
  CharSet set;
  if (letter == 'd' || letter == 'D') set = {{'0', '9'}};
  if (letter == 'w' || letter == 'W') set = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter == 's' || letter == 'S') {
    set = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
           {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }
  if (set.ranges().empty()) return std::nullopt;
  return letter < 'a' ? set.complement() : set;
}

// Each part becomes a rule as it is read, and the parts around it call that.
class Parser {
 public:
  Parser(Grammar& grammar, std::string_view pattern, const CharacterRule& character)
      : grammar_(grammar), pattern_(pattern), rest_(pattern), character_(character) {}

  Node parse() {
    check(pattern_.size() <= kMaxPatternBytes, "is too long");
    const Node rule = alternatives(0);
    check(rest_.empty(), "closes a group that is not open");
    return rule;
  }

 private:
  void check(bool holds, std::string_view fault) const {
    if (!holds) fail("the pattern {} {}", quote(pattern_), fault);
  }

  bool take(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t take_character() {
    check(!rest_.empty(), "ends too soon");
    const Utf8Char next = first_char(rest_);
    rest_.remove_prefix(next.size);
    return next.code;
  }

  std::optional<int64_t> take_number(int base = 10, size_t most_digits = 9) {
    const std::string_view digits = rest_.substr(0, most_digits);
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    rest_.remove_prefix(end - digits.data());
    return error == std::errc() ? std::optional(value) : std::nullopt;
  }

  Node alternatives(int depth) {
    check(depth <= kMaxGroupDepth, "is nested too deeply");
    Node rule = sequence(depth);
    while (take("|")) rule = grammar_.either(rule, sequence(depth));
    return rule;
  }

  Node sequence(int depth) {
    const auto at_end = [&] { return rest_.empty() || rest_.front() == '|' || rest_.front() == ')'; };
    const auto anything = [&] { return grammar_.repeat(character_(CharSet::all()), 0, kUnbounded, kEnd); };
    std::vector<Node> parts;
    if (depth == 0 && !take("^")) parts.push_back(anything());
    bool anchored = false;
    while (!at_end()) {
      check(!anchored, "has an anchor in its middle, which is not supported");
      anchored = depth == 0 && take("$");
      if (!anchored) parts.push_back(repeated(atom(depth)));
    }
    Node rule = depth == 0 && !anchored ? anything() : kEnd;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) rule = grammar_.call(*part, rule);
    return rule;
  }

  Node repeated(Node rule) {
    int64_t least = 0;
    int64_t most = kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (rest_.size() > 1 && rest_[0] == '{' && is_digit(rest_[1]) && take("{")) {
      least = take_number().value_or(0);
      most = take(",") ? take_number().value_or(kUnbounded) : least;
      check(take("}") && least <= most, "has a bad count in braces");
    } else if (!take("*")) {
      return rule;
    }
    take("?");  // Laziness does not change which texts match.
    return grammar_.repeat(rule, least, most, kEnd);
  }

  Node atom(int depth) {
    if (take("(")) {
      check(!take("?=") && !take("?!") && !take("?<=") && !take("?<!"), "looks around, which is not supported");
      if (take("?<") || take("?P<")) {
        while (!take(">")) take_character();
      }
      take("?:");
      const Node rule = alternatives(depth + 1);
      check(take(")"), "leaves a group open");
      return rule;
    }
    if (take("[")) return character_(bracketed());
    if (take(".")) return character_(CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.complement());
    check(!take("^") && !take("$"), "has an anchor in its middle, which is not supported");
    check(!take("*") && !take("+") && !take("?"), "repeats nothing");
    return character_(single());
  }

  CharSet bracketed() {
    const bool negated = take("^");
    const auto is_one = [](const CharSet& set) {
      return set.ranges().size() == 1 && set.ranges()[0].first == set.ranges()[0].last;
    };
    std::vector<CharSet::Range> ranges;
    while (!take("]")) {
      const CharSet first = single();
      ranges.insert(ranges.end(), first.ranges().begin(), first.ranges().end());
      if (!is_one(first) || rest_.starts_with("-]") || !take("-")) continue;
      const CharSet last = single();
      check(is_one(last) && last.ranges()[0].first >= first.ranges()[0].first, "has a bad range");
      ranges.back().last = last.ranges()[0].first;
    }
    const CharSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  // A character or an escape.
  CharSet single() {
    if (!take("\\")) return CharSet::of(take_character());
    const char32_t letter = take_character();
    if (std::optional<CharSet> set = named_class(letter)) return *std::move(set);
    if (letter == 'x' || letter == 'u') {
      const size_t digits = letter == 'x' ? 2 : 4;
      const size_t before = rest_.size();
      const std::optional<int64_t> code = take_number(16, digits);
      check(code && before - rest_.size() == digits, "has a bad hexadecimal escape");
      check(*code < 0xD800 || *code > 0xDFFF, "has a surrogate, which is not supported");
      return CharSet::of(static_cast<char32_t>(*code));
    }
    if (const size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::u32string_view::npos) {
      return CharSet::of('\t' + at);
    }
    check(!is_letter(letter) && !is_digit(letter), "has the escape \\" + to_utf8(letter) + ", which is not supported");
    return CharSet::of(letter);
  }

  Grammar& grammar_;
  std::string_view pattern_;
  std::string_view rest_;
  const CharacterRule& character_;
};

}  // namespace

Node regex_rule(Grammar& grammar, std::string_view pattern, const CharacterRule& character) {
  return Parser(grammar, pattern, character).parse();
}

}  // namespace temper::grammar
