#pragma once

#include <optional>
#include <string_view>

#include "core/error.h"
#include "files/json.h"
#include "text/jinja/value.h"

// What Python and Jinja give a template. A string that any of these makes keeps the trust of each byte it was made
// from.
namespace temper::jinja {

// Thrown by the template's own raise_exception().
class Refusal : public Error {
 public:
  using Error::Error;
};

// operators.cpp

Value sign(std::string_view symbol, const Value& operand);
Value binary(std::string_view symbol, const Value& left, const Value& right);
bool compare(std::string_view symbol, const Value& left, const Value& right);
// An integer or a float, or undefined if `text` is neither.
Value parse_number(std::string_view text);

// access.cpp

Value attribute(const Value& object, std::string_view name);
Value item(const Value& object, const Value& key);
Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step);
// The list that a loop over `iterable` goes through.
Value iterate(const Value& iterable);
int64_t length(const Value& sized);
Value pairs_of(const Dict& dict, Value::Kind kind);

// print.cpp

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  Value indent = nullptr;      // None for one line, else a number of spaces or a string.
  Value separators = nullptr;  // None, or those of items and of keys.
};

void print(const Value& value, String& out);  // Python's str().
void print_repr(const Value& value, String& out);
Value to_string(const Value& value);
Value to_json(const Value& value, const JsonStyle& style = {});
Value escape_html(const Value& value);

// from_json.cpp

Value from_json(const Json& json, bool untrusted);
Value from_json_text(const Text& text);

// strings.cpp

using Method = Value (*)(const Value& self, const Arguments& arguments);

Method string_method(std::string_view name);  // Null if there is none.
// The byte offset of `part` in `text`, at `from` or later, or npos.
size_t find_bytes(std::string_view text, std::string_view part, size_t from = 0);

// format.cpp

Value format_braces(const Value& format, const Arguments& arguments);  // str.format
Value format_percent(const Value& format, const Value& values);        // format % values

// filters.cpp, predicates.cpp and globals.cpp

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);
Value global_function(std::string_view name);  // Undefined if there is none.
Dict make_dict(const Arguments& arguments);

}  // namespace temper::jinja
