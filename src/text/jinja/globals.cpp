#include <algorithm>
#include <ctime>

#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace temper::jinja {
namespace {

Value range(const Arguments& arguments) {
  constexpr size_t kMaxItems = 100'000;  // As in Jinja's sandbox.
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = arguments.at(has_start ? 1 : 0, "stop").integer();
  const int64_t step = arguments.get(2, "step", 1).integer();
  require(step != 0, "the step of a range is zero");
  List numbers;
  for (int64_t number = has_start ? arguments.at(0, "start").integer() : 0; step > 0 ? number < stop : number > stop;) {
    if (numbers.size() == kMaxItems) fail("a range is longer than the limit of {} items", kMaxItems);
    numbers.emplace_back(number);
    if (__builtin_add_overflow(number, step, &number)) break;
  }
  return numbers;
}

Value raise_exception(const Arguments& arguments) {
  constexpr size_t kMaxBytes = 500;
  std::string reason(to_string(arguments.at(0, "message")).view().substr(0, kMaxBytes));
  std::ranges::replace_if(reason, [](unsigned char byte) { return byte < 0x20; }, ' ');
  throw Refusal(take_characters(reason, false));
}

Value strftime_now(const Arguments& arguments) {
  const Text& format = arguments.at(0, "format").string();
  spend(100 + format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  ::localtime_r(&now, &local);
  char text[1024];
  return Value::text({text, std::strftime(text, sizeof text, format.str().c_str(), &local)},
                     !format.untrusted().empty());
}

}  // namespace

Dict make_dict(const Arguments& arguments) {
  Dict members;
  if (!arguments.positional.empty()) {
    const Value& source = arguments.positional[0];
    const Value pairs = source.is_dict() ? pairs_of(source.dict(), Value::Kind::Array) : iterate(source);
    for (const Value& pair : pairs.list()) members.set(item(pair, 0), item(pair, 1));
  }
  for (const auto& [name, value] : arguments.named) members.set(name, value);
  return members;
}

Value global_function(std::string_view name) {
  if (name == "range") return Value::function(range);
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "strftime_now") return Value::function(strftime_now);
  if (name == "dict") return Value::function(make_dict);
  return {};
}

}  // namespace temper::jinja
