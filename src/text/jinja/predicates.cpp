// Jinja's tests: what follows "is".

#include "files/file_io.h"
#include "text/jinja/builtins.h"

namespace temper::jinja {
namespace {

using Kind = Value::Kind;

constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
    {"equalto", "=="}, {"eq", "=="},         {"ne", "!="}, {"lessthan", "<"}, {"lt", "<"},
    {"le", "<="},      {"greaterthan", ">"}, {"gt", ">"},  {"ge", ">="},      {"in", "in"}};

bool has_remainder(const Value& value, const Value& divisor, int remainder) {
  return equal(binary("%", value, divisor), remainder);
}

// Whether `value` has letters with a case, and all of them have this one.
bool has_case(const Value& value, std::string_view wanted, std::string_view other) {
  const Value text = to_string(value);
  return equal(text, apply_filter(wanted, text, {})) && !equal(text, apply_filter(other, text, {}));
}

}  // namespace

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  if (name == "defined") return !input.is_undefined();
  if (name == "undefined") return input.is_undefined();
  if (name == "none") return input.is_none();
  if (name == "string") return input.is_string();
  if (name == "mapping") return input.is_dict();
  if (name == "boolean") return input.kind() == Kind::Bool;
  if (name == "true" || name == "false") return input.kind() == Kind::Bool && input.truthy() == (name == "true");
  if (name == "number") return input.is_number();
  if (name == "integer") return input.kind() == Kind::Int;
  if (name == "float") return input.kind() == Kind::Float;
  if (name == "callable") return input.kind() == Kind::Callable || input.is_undefined();
  if (name == "iterable" || name == "sequence") {
    if (input.kind() == Kind::Generator) return name == "iterable";
    return input.is_list() || input.is_string() || input.is_dict() || input.is_undefined();
  }
  if (name == "even") return has_remainder(input, 2, 0);
  if (name == "odd") return has_remainder(input, 2, 1);
  if (name == "divisibleby") return has_remainder(input, arguments.at(0, "num"), 0);
  if (name == "lower") return has_case(input, "lower", "upper");
  if (name == "upper") return has_case(input, "upper", "lower");
  if (name == "sameas")
    return input.kind() == arguments.at(0, "other").kind() && equal(input, arguments.at(0, "other"));
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return compare(symbol, input, arguments.at(0, "other"));
  }
  fail("the test {} is not supported", quote(name));
}

}  // namespace temper::jinja
