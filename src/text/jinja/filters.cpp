#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "files/file_io.h"
#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace temper::jinja {
namespace {

using Kind = Value::Kind;

Value call_method(std::string_view name, const Value& input, const Arguments& arguments = {}) {
  return string_method(name)(to_string(input), arguments);
}

// Follows a path such as "function.name". With none, gives `object` itself.
Value follow(Value object, const Value& path) {
  if (path.is_none()) return object;
  if (!path.is_string()) return item(object, path);
  const Value keys = call_method("split", path, {{Value::text(".")}});
  for (const Value& key : keys.list()) {
    const Value index = parse_number(key.view());
    object = item(object, index.is_integer() ? index : key);
  }
  return object;
}

// What the filters that order or compare items look at, for each of them.
List keys_of(const Value& items, const Value& path, const Value& case_sensitive) {
  List keys;
  for (const Value& each : items.list()) {
    const Value key = follow(each, path);
    keys.push_back(key.is_string() && !case_sensitive.truthy() ? call_method("lower", key) : key);
  }
  return keys;
}

Value sorted(const Value& items, const List& keys, bool reverse) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  // NaN has no place in an order, and the library's sort may run off the ends without one.
  for (const Value& key : keys) require(equal(key, key), "{} cannot be sorted", key.type_name());
  std::ranges::stable_sort(
      order, [&](size_t a, size_t b) { return reverse ? less(keys[b], keys[a]) : less(keys[a], keys[b]); });
  List result;
  for (const size_t index : order) result.push_back(items.list()[index]);
  return result;
}

Value sort(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  return sorted(items, keys_of(items, arguments.get(2, "attribute"), arguments.get(1, "case_sensitive")),
                arguments.get(0, "reverse").truthy());
}

Value dictsort(const Value& input, const Arguments& arguments) {
  const Value pairs = pairs_of(input.dict(), Kind::Array);
  const int by = equal(arguments.get(1, "by"), Value::text("value")) ? 1 : 0;
  return sorted(pairs, keys_of(pairs, by, arguments.get(0, "case_sensitive")), arguments.get(2, "reverse").truthy());
}

template <bool kMax>
Value extreme(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  const List keys = keys_of(items, arguments.get(1, "attribute"), arguments.get(0, "case_sensitive"));
  const auto found = kMax ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less);
  return keys.empty() ? Value() : items.list()[found - keys.begin()];
}

Value unique(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  const List keys = keys_of(items, arguments.get(1, "attribute"), arguments.get(0, "case_sensitive"));
  Dict seen;
  List kept;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!seen.contains(keys[i])) kept.push_back(items.list()[i]);
    seen.set(keys[i], true);
  }
  return {std::move(kept), Kind::Generator};
}

template <bool kByAttribute, bool kKeep>
Value select(const Value& input, const Arguments& arguments) {
  constexpr size_t kTest = kByAttribute ? 1 : 0;
  const Value* test = arguments.find(kTest, "test");
  const Arguments rest = arguments.without_first(kTest + 1);
  const Value items = iterate(input.truthy() ? input : Value());
  List kept;
  for (const Value& each : items.list()) {
    spend();
    const Value subject = kByAttribute ? follow(each, arguments.at(0, "attribute")) : each;
    if ((test != nullptr ? apply_test(test->view(), subject, rest) : subject.truthy()) == kKeep) kept.push_back(each);
  }
  return {std::move(kept), Kind::Generator};
}

Value map(const Value& input, const Arguments& arguments) {
  // map('map', 'map', ...) recurses here, where the interpreter does not count it.
  require(arguments.positional.size() <= kMaxSyntaxDepth, "map has more than {} arguments", kMaxSyntaxDepth);
  const Arguments rest = arguments.without_first(1);
  const Value fallback = arguments.get(kByName, "default");
  const Value items = iterate(input.truthy() ? input : Value());
  List mapped;
  for (const Value& each : items.list()) {
    if (!arguments.positional.empty()) {
      mapped.push_back(apply_filter(arguments.positional[0].view(), each, rest));
    } else {
      const Value found = follow(each, arguments.at(kByName, "attribute"));
      mapped.push_back(found.is_undefined() && !fallback.is_none() ? fallback : found);
    }
  }
  return {std::move(mapped), Kind::Generator};
}

Value join(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  List strings;
  for (const Value& each : items.list()) strings.push_back(to_string(follow(each, arguments.get(1, "attribute"))));
  return call_method("join", arguments.get(0, "d", Value()), {{Value(std::move(strings))}});
}

Value sum(const Value& input, const Arguments& arguments) {
  const Value items = iterate(input);
  Value total = arguments.get(1, "start", 0);
  for (const Value& each : items.list()) {
    spend();
    total = binary("+", total, follow(each, arguments.get(0, "attribute")));
  }
  return total;
}

Value reverse(const Value& input, const Arguments& /*arguments*/) {
  return slice(input.is_string() ? input : iterate(input), nullptr, nullptr, -1);
}

Value items(const Value& input, const Arguments& /*arguments*/) {
  return input.is_undefined() ? Value(List(), Kind::Generator) : pairs_of(input.dict(), Kind::Generator);
}

Value fall_back(const Value& input, const Arguments& arguments) {
  const bool missing = input.is_undefined() || (arguments.get(1, "boolean").truthy() && !input.truthy());
  return missing ? arguments.get(0, "default_value", Value::text("")) : input;
}

Value indent(const Value& input, const Arguments& arguments) {
  const Value width = arguments.get(0, "width", 4);
  const Value margin = width.is_string() ? width : binary("*", Value::text(" "), width);
  const bool blank = arguments.get(2, "blank").truthy();
  const Value lines = call_method("splitlines", binary("+", input, Value::text("\n")));
  String out;
  for (const Value& line : lines.list()) {
    const bool first = &line == lines.list().data();
    if (!first) out.append("\n");
    if (first ? arguments.get(1, "first").truthy() : blank || line.truthy()) out.append(margin.string());
    out.append(line.string());
  }
  return out;
}

// Unlike str.title(), this starts a word only after white space, a hyphen or an opening bracket.
Value title(const Value& input, const Arguments& /*arguments*/) {
  const Value characters = iterate(to_string(input));
  String out;
  bool starts_word = true;
  for (const Value& character : characters.list()) {
    print(call_method(starts_word ? "upper" : "lower", character), out);
    starts_word = is_space(first_char(character.view()).code) || character.view().find_first_of("-({[<") == 0;
  }
  return out;
}

Value replace(const Value& input, const Arguments& arguments) {
  return call_method(
      "replace", input,
      {{to_string(arguments.at(0, "old")), to_string(arguments.at(1, "new")), arguments.get(2, "count")}});
}

Value safe(const Value& input, const Arguments& /*arguments*/) {
  String out;
  print(input, out);
  return {std::move(out), Kind::Markup};
}

Value tojson(const Value& input, const Arguments& arguments) {
  return to_json(input, {.ensure_ascii = arguments.get(0, "ensure_ascii").truthy(),
                         .sort_keys = arguments.get(3, "sort_keys").truthy(),
                         .indent = arguments.get(1, "indent"),
                         .separators = arguments.get(2, "separators")});
}

Value as_number(const Value& input) {
  if (input.is_undefined()) input.refuse("a number");
  return input.is_string() ? parse_number(call_method("strip", input).view()) : input;
}

Value to_int(const Value& input, const Arguments& arguments) {
  require(arguments.get(1, "base", 10).integer() == 10, "int reads only base 10");
  const Value number = as_number(input);
  if (number.is_integer()) return number.integer();
  const bool fits = number.is_number() && std::abs(number.number()) < 0x1p63;
  return fits ? Value(static_cast<int64_t>(number.number())) : arguments.get(0, "default", 0);
}

Value to_float(const Value& input, const Arguments& arguments) {
  const Value number = as_number(input);
  return number.is_number() ? Value(number.number()) : arguments.get(0, "default", 0.0);
}

Value round(const Value& input, const Arguments& arguments) {
  const double precision = arguments.get(0, "precision", 0).number();
  const Value method = arguments.get(1, "method", Value::text("common"));
  if (input.is_integer() && precision >= 0 && method.view() == "common") return input;
  const double scale = std::pow(10.0, precision);
  const double scaled = input.number() * scale;
  if (method.view() == "common") return std::nearbyint(scaled) / scale;
  return (method.view() == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  using In = const Value&;
  using Args = const Arguments&;
  static const std::unordered_map<std::string_view, Method> filters = {
      {"abs", [](In value, Args) { return sign(value.number() < 0 ? "-" : "+", value); }},
      {"capitalize", [](In value, Args) { return call_method("capitalize", value); }},
      {"count", [](In value, Args) { return Value(length(value)); }},
      {"d", fall_back},
      {"default", fall_back},
      {"dictsort", dictsort},
      {"e", [](In value, Args) { return escape_html(value); }},
      {"escape", [](In value, Args) { return escape_html(value); }},
      {"first", [](In value, Args) { return item(value.is_string() ? value : iterate(value), 0); }},
      {"float", to_float},
      {"format",
       [](In value, Args given) { return format_percent(to_string(value), {given.positional, Kind::Tuple}); }},
      // Not in `transformers`, but in templates that are made for GGUF files.
      {"from_json", [](In value, Args) { return from_json_text(value.string()); }},
      {"indent", indent},
      {"int", to_int},
      {"items", items},
      {"join", join},
      {"last", [](In value, Args) { return item(value.is_string() ? value : iterate(value), -1); }},
      {"length", [](In value, Args) { return Value(length(value)); }},
      {"list", [](In value, Args) { return Value(iterate(value).list()); }},
      {"lower", [](In value, Args) { return call_method("lower", value); }},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<true, false>},
      {"replace", replace},
      {"reverse", reverse},
      {"round", round},
      {"safe", safe},
      {"select", select<false, true>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"string", [](In value, Args) { return to_string(value); }},
      {"sum", sum},
      {"title", title},
      {"tojson", tojson},
      {"trim", [](In value, Args given) { return call_method("strip", value, given); }},
      {"unique", unique},
      {"upper", [](In value, Args) { return call_method("upper", value); }},
  };
  spend();
  const auto found = filters.find(name);
  if (found == filters.end()) fail("the filter {} is not supported", quote(name));
  return found->second(input, arguments);
}

}  // namespace temper::jinja
