#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins.h"

namespace temper::jinja {
namespace {

using Kind = Value::Kind;

int64_t multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "an integer does not fit 64 bits");
  return product;
}

int64_t integer_arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  if (symbol == "+" || symbol == "-") {
    const bool overflow = symbol == "+" ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result);
    require(!overflow, "an integer does not fit 64 bits");
    return result;
  }
  if (symbol == "*") return multiply(a, b);
  if (symbol == "**") {
    for (; b > 0; b /= 2) {
      if (b % 2 == 1) result = multiply(result, a);
      if (b > 1) a = multiply(a, a);
    }
    return result;
  }
  require(b != 0, "division by zero");
  if (b == -1) return symbol == "%" ? 0 : multiply(a, -1);
  const bool round_down = a % b != 0 && (a < 0) != (b < 0);  // Python's quotient is a floor.
  return symbol == "%" ? a % b + (round_down ? b : 0) : a / b - (round_down ? 1 : 0);
}

double float_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "**") return std::pow(a, b);
  require(b != 0, "division by zero");
  if (symbol == "/") return a / b;
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

Value add_strings(const Value& left, const Value& right) {
  String sum;
  sum.append(left.string());
  sum.append(right.string());
  if (left.kind() != Kind::Markup && right.kind() != Kind::Markup) return sum;
  String markup;
  markup.append(escape_html(left).string());
  markup.append(escape_html(right).string());
  return {std::move(markup), Kind::Markup};
}

Value add_lists(const Value& left, const Value& right) {
  List sum = left.list();
  sum.insert(sum.end(), right.list().begin(), right.list().end());
  return {std::move(sum), left.kind()};
}

Value repeat(const Value& sequence, int64_t count) {
  count = std::max<int64_t>(count, 0);
  spend(count);
  if (sequence.is_string()) {
    String repeated;
    for (int64_t i = 0; i < count; ++i) repeated.append(sequence.string());
    return repeated;
  }
  const List& items = sequence.list();
  Lease().grow(multiply(multiply(count, std::ssize(items)), sizeof(Value)));  // Refused before it is allocated.
  List repeated;
  repeated.reserve(count * items.size());
  for (int64_t i = 0; i < count; ++i) repeated.insert(repeated.end(), items.begin(), items.end());
  return {std::move(repeated), sequence.kind()};
}

bool contains(const Value& container, const Value& part) {
  if (container.is_string()) return find_bytes(container.view(), part.view()) != std::string_view::npos;
  if (container.is_dict()) return container.dict().contains(part);
  const Value items = iterate(container);
  return std::ranges::any_of(items.list(), [&](const Value& each) { return equal(each, part); });
}

}  // namespace

Value sign(std::string_view symbol, const Value& operand) {
  return binary("*", symbol == "-" ? -1 : 1, operand.is_integer() ? operand : Value(operand.number()));
}

Value binary(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") {
    String joined;
    print(left, joined);
    print(right, joined);
    return joined;
  }
  if (symbol == "+" && left.is_string()) return add_strings(left, right);
  if (symbol == "+" && left.is_list()) return add_lists(left, right);
  if (symbol == "+" && !left.is_number()) left.refuse(right.is_string() ? "a string" : "a number, a string or a list");
  if (symbol == "%" && left.is_string()) return format_percent(left, right);
  if (symbol == "*" && (left.is_string() || left.is_list())) return repeat(left, right.integer());
  if (symbol == "*" && (right.is_string() || right.is_list())) return repeat(right, left.integer());
  if (left.is_integer() && right.is_integer() && symbol != "/" && (symbol != "**" || right.integer() >= 0)) {
    return integer_arithmetic(symbol, left.integer(), right.integer());
  }
  return float_arithmetic(symbol, left.number(), right.number());
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(left, right);
  if (symbol == "!=") return !equal(left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const bool strictly = symbol[0] == '<' ? less(left, right) : less(right, left);
  return strictly || (symbol.ends_with('=') && equal(left, right));
}

Value parse_number(std::string_view text) {
  spend_scanning(text.size());
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  if (digits.empty() || digits.find_first_not_of("0123456789+-.eE") != std::string::npos) return {};
  int64_t integer = 0;
  const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), integer);
  if (end == digits.data() + digits.size()) return status == std::errc() ? Value(integer) : Value();
  char* real_end = nullptr;
  const double real = std::strtod(digits.c_str(), &real_end);  // Apple's from_chars reads no floats.
  return *real_end == '\0' ? Value(real) : Value();
}

}  // namespace temper::jinja
