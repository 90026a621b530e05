// The methods of Python's strings. Indices count characters.

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace temper::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

Value part(const Value& self, size_t begin, size_t end) { return Value::slice(self.string(), begin, end); }

std::string reversed(std::string_view text) {
  spend_scanning(text.size());
  return {text.rbegin(), text.rend()};
}

size_t find_last_bytes(std::string_view text, std::string_view wanted) {
  const size_t at = find_bytes(reversed(text), reversed(wanted));
  return at == kNowhere ? at : text.size() - at - wanted.size();
}

template <bool kLeft, bool kRight>
Value strip(const Value& self, const Arguments& arguments) {
  const Value characters = arguments.get(0, "chars");
  const auto unwanted = [&](const Utf8Char& character) {
    spend();
    return characters.is_none() ? is_space(character.code)
                                : find_bytes(characters.view(), to_utf8(character.code)) != kNowhere;
  };
  std::string_view rest = self.view();
  while (kLeft && !rest.empty() && unwanted(first_char(rest))) rest.remove_prefix(first_char(rest).size);
  while (kRight && !rest.empty() && unwanted(last_char(rest))) rest.remove_suffix(last_char(rest).size);
  const size_t begin = rest.data() - self.view().data();
  return rest.size() == self.view().size() ? self : part(self, begin, begin + rest.size());
}

// Python's negative count is no limit.
uint64_t limit_of(const Arguments& arguments, size_t position, std::string_view name) {
  const Value count = arguments.get(position, name);
  return count.is_none() || count.integer() < 0 ? UINT64_MAX : count.integer();
}

List split_on_space(const Value& self, uint64_t limit) {
  const std::string_view text = self.view();
  spend_scanning(text.size());
  const auto skip = [&](size_t at, bool space) {
    while (at < text.size() && is_space(first_char(text.substr(at)).code) == space)
      at += first_char(text.substr(at)).size;
    return at;
  };
  List parts;
  for (size_t begin = skip(0, true); begin < text.size();) {
    const size_t end = parts.size() < limit ? skip(begin, false) : text.size();
    parts.push_back(part(self, begin, end));
    begin = skip(end, true);
  }
  return parts;
}

// Calls `emit(begin, end)` for each part between the first `limit` separators.
template <class Emit>
void for_each_part(std::string_view text, std::string_view separator, uint64_t limit, Emit emit) {
  require(!separator.empty(), "the separator is empty");
  size_t begin = 0;
  for (size_t end = 0; limit-- > 0 && (end = find_bytes(text, separator, begin)) != kNowhere;
       begin = end + separator.size()) {
    spend(4);
    emit(begin, end);
  }
  emit(begin, text.size());
}

Value split(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep");
  const uint64_t limit = limit_of(arguments, 1, "maxsplit");
  if (separator.is_none()) return split_on_space(self, limit);
  List parts;
  for_each_part(self.view(), separator.view(), limit,
                [&](size_t begin, size_t end) { parts.push_back(part(self, begin, end)); });
  return parts;
}

Value rsplit(const Value& self, const Arguments& arguments) {
  const auto backwards = [](const Value& value) {
    return value.is_none() ? value : slice(value, nullptr, nullptr, -1);
  };
  const Value parts = split(backwards(self), {{backwards(arguments.get(0, "sep")), arguments.get(1, "maxsplit")}});
  List restored;
  std::transform(parts.list().rbegin(), parts.list().rend(), std::back_inserter(restored), backwards);
  return restored;
}

Value splitlines(const Value& self, const Arguments& arguments) {
  const bool keep_ends = arguments.get(0, "keepends").truthy();
  const std::string_view text = self.view();
  spend_scanning(text.size());
  List lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = first_char(text.substr(at));
    const size_t end = at;
    at += text.substr(at).starts_with("\r\n") ? 2 : next.size;
    if (std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\x2028\x2029").find(next.code) == kNowhere) continue;
    lines.push_back(part(self, std::exchange(begin, at), keep_ends ? at : end));
  }
  if (begin < text.size()) lines.push_back(part(self, begin, text.size()));
  return lines;
}

template <bool kLast>
Value partition(const Value& self, const Arguments& arguments) {
  const std::string_view separator = arguments.at(0, "sep").view();
  const size_t size = self.view().size();
  const size_t found = kLast ? find_last_bytes(self.view(), separator) : find_bytes(self.view(), separator);
  const size_t begin = found != kNowhere ? found : kLast ? 0 : size;
  const size_t end = found != kNowhere ? found + separator.size() : begin;
  return {List{part(self, 0, begin), part(self, begin, end), part(self, end, size)}, Value::Kind::Tuple};
}

Value replace(const Value& self, const Arguments& arguments) {
  const std::string_view old_text = arguments.at(0, "old").view();
  const Text& new_text = arguments.at(1, "new").string();
  const uint64_t limit = limit_of(arguments, 2, "count");
  String out;
  if (old_text.empty()) {
    const Value characters = iterate(self);
    for (size_t i = 0; i <= characters.list().size(); ++i) {
      if (i < limit) out.append(new_text);
      if (i < characters.list().size()) out.append(characters.list()[i].string());
    }
    return out;
  }
  for_each_part(self.view(), old_text, limit, [&](size_t begin, size_t end) {
    if (begin > 0) out.append(new_text);
    out.append(self.string(), begin, end);
  });
  return out;
}

Value join(const Value& self, const Arguments& arguments) {
  const Value items = iterate(arguments.at(0, "iterable"));
  String out;
  for (const Value& each : items.list()) {
    if (&each != items.list().data()) out.append(self.string());
    out.append(each.string());
  }
  return out;
}

// The part of `self` that the optional arguments start and end select.
Value window(const Value& self, const Arguments& arguments) {
  return arguments.positional.size() < 2 ? self
                                         : slice(self, arguments.get(1, "start"), arguments.get(2, "end"), nullptr);
}

template <bool kLast>
Value find(const Value& self, const Arguments& arguments) {
  const Value searched = window(self, arguments);
  const std::string_view wanted = arguments.at(0, "sub").view();
  const size_t at = kLast ? find_last_bytes(searched.view(), wanted) : find_bytes(searched.view(), wanted);
  if (at == kNowhere) return -1;
  return length(slice(self, nullptr, arguments.get(1, "start", 0), nullptr)) + length(part(searched, 0, at));
}

Value index_of(const Value& self, const Arguments& arguments) {
  Value found = find<false>(self, arguments);
  require(found.integer() >= 0, "index() does not find its argument in the string");
  return found;
}

Value count(const Value& self, const Arguments& arguments) {
  int64_t parts = 0;
  for_each_part(window(self, arguments).view(), arguments.at(0, "sub").view(), UINT64_MAX,
                [&](size_t, size_t) { ++parts; });
  return parts - 1;
}

template <bool kStart>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Value text = window(self, arguments);
  const auto matches = [&](const Value& affix) {
    spend_copying(affix.view().size());
    return kStart ? text.view().starts_with(affix.view()) : text.view().ends_with(affix.view());
  };
  const Value& wanted = arguments.at(0, "affix");
  return wanted.is_list() ? std::ranges::any_of(wanted.list(), matches) : matches(wanted);
}

template <bool kStart>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value& affix = arguments.at(0, "affix");
  const size_t size = affix.view().size();
  if (!has_affix<kStart>(self, {{affix}}).truthy()) return self;
  return kStart ? part(self, size, self.view().size()) : part(self, 0, self.view().size() - size);
}

enum class Case { Upper, Lower, Capitalized, Title };

template <Case kCase>
Value change_case(const Value& self, const Arguments& /*arguments*/) {
  const Text& text = self.string();
  String out;
  bool in_word = false;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = first_char(self.view().substr(at));
    const bool upper =
        kCase == Case::Upper || (kCase == Case::Capitalized && at == 0) || (kCase == Case::Title && !in_word);
    out.append(to_utf8(upper ? to_upper(next.code) : to_lower(next.code)), text.any_untrusted(at, at + next.size));
    in_word = to_upper(next.code) != to_lower(next.code);
    at += next.size;
  }
  return out;
}

bool is_letter_or_digit(char32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*kPredicate)(char32_t)>
Value consists_of(const Value& self, const Arguments& /*arguments*/) {
  std::string_view rest = self.view();
  spend_scanning(rest.size());
  while (!rest.empty() && kPredicate(first_char(rest).code)) rest.remove_prefix(first_char(rest).size);
  return rest.empty() && self.truthy();
}

}  // namespace

size_t find_bytes(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  // Unlike string_view's search, memmem is not quadratic on repetitive text.
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const size_t at = found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
  spend_scanning((std::min(at, text.size()) - from + part.size()) / 4);
  return at;
}

Method string_method(std::string_view name) {
  static const std::unordered_map<std::string_view, Method> methods = {
      {"capitalize", change_case<Case::Capitalized>},
      {"count", count},
      {"endswith", has_affix<false>},
      {"find", find<false>},
      {"format", format_braces},
      {"index", index_of},
      {"isalnum", consists_of<is_letter_or_digit>},
      {"isalpha", consists_of<is_letter>},
      {"isdigit", consists_of<is_digit>},
      {"isspace", consists_of<is_space>},
      {"join", join},
      {"lower", change_case<Case::Lower>},
      {"lstrip", strip<true, false>},
      {"partition", partition<false>},
      {"removeprefix", remove_affix<true>},
      {"removesuffix", remove_affix<false>},
      {"replace", replace},
      {"rfind", find<true>},
      {"rpartition", partition<true>},
      {"rsplit", rsplit},
      {"rstrip", strip<false, true>},
      {"split", split},
      {"splitlines", splitlines},
      {"startswith", has_affix<true>},
      {"strip", strip<true, true>},
      {"title", change_case<Case::Title>},
      {"upper", change_case<Case::Upper>},
  };
  spend_copying(name.size());
  const auto found = methods.find(name);
  return found == methods.end() ? nullptr : found->second;
}

}  // namespace temper::jinja
