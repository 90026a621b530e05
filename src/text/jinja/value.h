#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/budget.h"
#include "text/text.h"

namespace temper::jinja {

// A Text within the budget. Every string and all output is built through one.
class String {
 public:
  const Text& text() const { return text_; }
  std::string_view view() const { return text_.str(); }

  void append(std::string_view bytes, bool untrusted = false);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);

 private:
  void make_room(size_t bytes);

  Text text_;
  Lease lease_;
};

class Dict;
class Value;
struct Arguments;
using List = std::vector<Value>;
using Function = std::function<Value(const Arguments&)>;

// A Python value, as a template sees it. Cheap to copy, and immutable but for a namespace.
class Value {
 public:
  enum class Kind : uint8_t {
    Undefined,
    None,
    Bool,
    Int,
    Float,
    String,
    Markup,  // A string that went through `safe`: adding another to it escapes that one for HTML.
    Array,   // A list.
    Tuple,
    Generator,  // What `map` and `select` give: a list that is true even when empty.
    Dict,
    Namespace,
    Loop,
    Callable,
  };

  Value() = default;
  Value(std::nullptr_t) : kind_(Kind::None) {}
  template <std::integral T>
  Value(T number) : kind_(std::same_as<T, bool> ? Kind::Bool : Kind::Int), integer_(static_cast<int64_t>(number)) {}
  Value(double number) : kind_(Kind::Float), real_(number) {}
  Value(String string, Kind kind = Kind::String);
  Value(List items, Kind kind = Kind::Array);
  Value(Dict members);

  static Value text(std::string_view bytes, bool untrusted = false);
  static Value slice(const Text& text, size_t begin, size_t end);
  // `expression`, the source text that errors will name, and `members` are not owned.
  static Value undefined(const std::string_view* expression);
  static Value namespace_of(Dict* members);
  static Value loop(const Value& items, size_t index);
  // `captured` is the value that `function` holds, if any.
  static Value function(Function function, const Value& captured = nullptr);

  Kind kind() const { return kind_; }
  bool is_undefined() const { return kind_ == Kind::Undefined; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_integer() const { return kind_ == Kind::Int || kind_ == Kind::Bool; }
  bool is_number() const { return is_integer() || kind_ == Kind::Float; }
  bool is_string() const { return kind_ == Kind::String || kind_ == Kind::Markup; }
  bool is_list() const { return kind_ == Kind::Array || kind_ == Kind::Tuple || kind_ == Kind::Generator; }
  bool is_dict() const { return kind_ == Kind::Dict; }
  bool truthy() const;

  // Each of these throws for a value of another kind.
  int64_t integer() const;
  double number() const;
  const Text& string() const;
  std::string_view view() const { return string().str(); }
  const List& list() const;
  const Dict& dict() const;
  Dict& namespace_members() const;
  Value call(const Arguments& arguments) const;

  // Of a Loop.
  const List& loop_items() const;
  size_t loop_index() const { return integer_; }

  std::string_view type_name() const;
  // Throws: "expected a string, but 'message.content' is undefined".
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  void nest(const Value& child);

  Kind kind_ = Kind::Undefined;
  int depth_ = 0;  // Bounded, so that printing, comparing and destroying can recurse.
  union {
    int64_t integer_;
    double real_;
    Dict* members_;
    const std::string_view* expression_ = nullptr;
  };
  std::shared_ptr<const void> object_;
};

// Python's == and <.
bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

// Members in the order of their insertion.
class Dict {
 public:
  using Member = std::pair<Value, Value>;

  std::span<const Member> members() const { return members_; }
  // Undefined when absent.
  Value get(const Value& key) const;
  Value get(std::string_view key) const;
  bool contains(const Value& key) const { return place_of(key) < members_.size(); }

  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Value::text(key), std::move(value)); }

 private:
  size_t place_of(const Value& key) const;
  size_t place_of(std::string_view key) const;

  std::vector<Member> members_;
  std::unordered_map<std::string_view, size_t> places_;  // Of the string keys, once there are many.
  Lease lease_;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // The parameter that Python would take at `position` or by `name`.
  const Value* find(size_t position, std::string_view name) const;
  const Value& at(size_t position, std::string_view name) const;
  Value get(size_t position, std::string_view name, const Value& fallback = nullptr) const;
  Arguments without_first(size_t count) const;
};

// The position of a parameter that can only be given by name.
constexpr size_t kByName = SIZE_MAX;

}  // namespace temper::jinja
