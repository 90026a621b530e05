#include "cli/flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <type_traits>
#include <utility>

namespace temper {
namespace {

void check_range(const Flag& flag, double value, const std::string& text) {
  require(value >= flag.lowest, "{} is below the least value, {}", text, flag.lowest);
  require(value <= flag.highest, "{} is above the greatest value, {}", text, flag.highest);
}

template <class T>
T convert(const Flag& flag, const std::string& text) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(flag.to_integer(text, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  } else {
    const auto value = static_cast<T>(flag.to_number(text));
    require(std::isfinite(value), "{} is out of range", text);
    return value;
  }
}

}  // namespace

Flag& Flag::required() {
  is_required = true;
  default_text.clear();
  return *this;
}

Flag& Flag::shown_as(std::string name) {
  value_name = std::move(name);
  return *this;
}

Flag& Flag::range(double low, double high) {
  lowest = low;
  highest = high;
  return *this;
}

Flag& Flag::one_of(std::vector<std::string> accepted) {
  choices = std::move(accepted);
  value_name.clear();
  for (const std::string& choice : choices) value_name += (value_name.empty() ? "" : "|") + choice;
  return *this;
}

Flag& Flag::bare(std::string value) {
  bare_value = std::move(value);
  return *this;
}

int64_t Flag::to_integer(const std::string& text, int64_t low, int64_t high) const {
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data(), end, value);
  require(status != std::errc::invalid_argument && stop == end, "'{}' is not a whole number", text);
  require(status == std::errc() && value >= low && value <= high, "{} is out of range", text);
  check_range(*this, static_cast<double>(value), text);
  return value;
}

double Flag::to_number(const std::string& text) const {
  char* stop = nullptr;
  const double value = std::strtod(text.c_str(), &stop);
  require(!text.empty() && *stop == '\0' && std::isfinite(value), "'{}' is not a number", text);
  check_range(*this, value, text);
  return value;
}

template <class T>
Flag& Flags::add_number(std::string names, T& target, std::string help) {
  return push({std::move(names), std::move(help), "N", fmt::format("{}", target),
               [&target](const Flag& flag, const std::string& text) { target = convert<T>(flag, text); }});
}

Flag& Flags::add(std::string names, int& target, std::string help) {
  return add_number(std::move(names), target, std::move(help));
}

Flag& Flags::add(std::string names, int64_t& target, std::string help) {
  return add_number(std::move(names), target, std::move(help));
}

Flag& Flags::add(std::string names, float& target, std::string help) {
  return add_number(std::move(names), target, std::move(help));
}

Flag& Flags::add(std::string names, double& target, std::string help) {
  return add_number(std::move(names), target, std::move(help));
}

Flag& Flags::add(std::string names, bool& target, std::string help) {
  return add_callback(std::move(names), [&target](const std::string&) { target = true; }, std::move(help)).shown_as("");
}

Flag& Flags::add(std::string names, std::string& target, std::string help) {
  return push({std::move(names), std::move(help), "TEXT", target,
               [&target](const Flag&, const std::string& text) { target = text; }});
}

Flag& Flags::add(std::string names, std::optional<std::string>& target, std::string help) {
  return add_callback(std::move(names), [&target](const std::string& text) { target = text; }, std::move(help));
}

Flag& Flags::add(std::string names, std::vector<std::string>& target, std::string help) {
  const auto assign = [&target, first = true](const std::string& text) mutable {
    if (std::exchange(first, false)) target.clear();
    target.push_back(text);
  };
  return add_callback(std::move(names), assign, std::move(help));
}

Flag& Flags::add(std::string names, std::vector<int>& target, std::string help) {
  std::string defaults;
  for (const int value : target) defaults += fmt::format("{}{}", defaults.empty() ? "" : ",", value);
  const auto assign = [&target, first = true](const Flag& flag, const std::string& text) mutable {
    require(!text.empty(), "the list is empty");
    if (std::exchange(first, false)) target.clear();
    for (const std::string& item : split(text, ',')) target.push_back(convert<int>(flag, item));
  };
  return push({std::move(names), std::move(help), "N,...", defaults, assign});
}

Flag& Flags::add_callback(std::string names, std::function<void(const std::string&)> assign, std::string help) {
  return push({std::move(names), std::move(help), "TEXT", "",
               [call = std::move(assign)](const Flag&, const std::string& text) { call(text); }});
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

}  // namespace temper
