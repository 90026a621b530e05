#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "files/file_io.h"

namespace temper::jinja {
namespace {

constexpr size_t kObjectBytes = 128;  // About what the heap spends on one, empty.
constexpr size_t kSmallDict = 16;

struct HeldList {
  List items;
  Lease lease;
};

struct HeldFunction {
  Function function;
  Lease lease;
};

template <class T>
const T& held(const std::shared_ptr<const void>& object) {
  return *static_cast<const T*>(object.get());
}

}  // namespace

void String::make_room(size_t bytes) {
  if (bytes > kMaxStringBytes - text_.size())
    fail("a string grows past the limit of {}", format_bytes(kMaxStringBytes));
  spend_copying(bytes);
  lease_.grow(bytes + (text_.empty() && bytes > 0 ? kObjectBytes : 0));
}

void String::append(std::string_view bytes, bool untrusted) {
  const size_t ranges = text_.untrusted().size();
  make_room(bytes.size());
  text_.append(bytes, untrusted);
  lease_.grow((text_.untrusted().size() - ranges) * sizeof(Text::Range));
}

void String::append(const Text& other, size_t begin, size_t end) {
  const size_t ranges = text_.untrusted().size();
  make_room(end - begin);
  text_.append(other, begin, end);
  const size_t added = text_.untrusted().size() - ranges;
  spend(added / 8);
  lease_.grow(added * sizeof(Text::Range));
}

Value::Value(String string, Kind kind) : kind_(kind) {
  static const auto empty = std::make_shared<const Text>();
  if (string.view().empty()) {
    object_ = empty;
    return;
  }
  const auto owner = std::make_shared<const String>(std::move(string));
  object_ = std::shared_ptr<const Text>(owner, &owner->text());
}

Value::Value(List items, Kind kind) : kind_(kind) {
  spend(1 + items.size() / 2);
  for (const Value& item : items) nest(item);
  Lease lease;
  lease.grow(kObjectBytes + items.capacity() * sizeof(Value));
  object_ = std::make_shared<const HeldList>(HeldList{std::move(items), std::move(lease)});
}

Value::Value(Dict members) : kind_(Kind::Dict) {
  spend(4);
  for (const auto& [key, value] : members.members()) {
    nest(key);
    nest(value);
  }
  object_ = std::make_shared<const Dict>(std::move(members));
}

void Value::nest(const Value& child) {
  if (child.depth_ >= kMaxValueDepth) fail("a value nests deeper than the limit of {} levels", kMaxValueDepth);
  depth_ = std::max(depth_, child.depth_ + 1);
}

Value Value::text(std::string_view bytes, bool untrusted) {
  String string;
  string.append(bytes, untrusted);
  return string;
}

Value Value::slice(const Text& text, size_t begin, size_t end) {
  String string;
  string.append(text, begin, end);
  return string;
}

Value Value::undefined(const std::string_view* expression) {
  Value value;
  value.expression_ = expression;
  return value;
}

Value Value::namespace_of(Dict* members) {
  Value value;
  value.kind_ = Kind::Namespace;
  value.members_ = members;
  return value;
}

Value Value::loop(const Value& items, size_t index) {
  TEMPER_ASSERT(index < items.list().size());
  Value value = items;
  value.kind_ = Kind::Loop;
  value.integer_ = static_cast<int64_t>(index);
  return value;
}

Value Value::function(Function function, const Value& captured) {
  Value value;
  value.kind_ = Kind::Callable;
  value.nest(captured);
  Lease lease;
  lease.grow(kObjectBytes);
  value.object_ = std::make_shared<const HeldFunction>(HeldFunction{std::move(function), std::move(lease)});
  return value;
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !view().empty();
  if (is_list()) return kind_ == Kind::Generator || !list().empty();
  if (is_dict()) return !dict().members().empty();
  return !is_undefined() && !is_none();
}

int64_t Value::integer() const {
  if (!is_integer()) refuse("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) refuse("a number");
  return kind_ == Kind::Float ? real_ : static_cast<double>(integer_);
}

const Text& Value::string() const {
  if (!is_string()) refuse("a string");
  return held<Text>(object_);
}

const List& Value::list() const {
  if (!is_list()) refuse("a list");
  return held<HeldList>(object_).items;
}

const Dict& Value::dict() const {
  if (!is_dict()) refuse("a mapping");
  return held<Dict>(object_);
}

Dict& Value::namespace_members() const {
  if (kind_ != Kind::Namespace) refuse("a namespace");
  return *members_;
}

Value Value::call(const Arguments& arguments) const {
  if (kind_ != Kind::Callable) refuse("a function");
  return held<HeldFunction>(object_).function(arguments);
}

const List& Value::loop_items() const {
  TEMPER_ASSERT(kind_ == Kind::Loop);
  return held<HeldList>(object_).items;
}

std::string_view Value::type_name() const {
  constexpr std::array kNames = {"undefined", "none",        "a boolean", "an integer", "a float",
                                 "a string",  "a string",    "a list",    "a tuple",    "a generator",
                                 "a mapping", "a namespace", "a loop",    "a function"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::refuse(std::string_view expected) const {
  if (is_undefined() && expression_ != nullptr) fail("expected {}, but {} is undefined", expected, quote(*expression_));
  fail("expected {}, but got {}", expected, type_name());
}

bool equal(const Value& a, const Value& b) {
  spend();
  if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.is_string() && b.is_string()) {
    if (a.view().size() == b.view().size()) spend_copying(a.view().size());
    return a.view() == b.view();
  }
  if (a.kind() != b.kind()) return false;
  if (a.is_list()) return std::ranges::equal(a.list(), b.list(), equal);
  if (a.is_dict()) {
    const auto is_in_b = [&](const Dict::Member& member) { return equal(member.second, b.dict().get(member.first)); };
    return a.dict().members().size() == b.dict().members().size() && std::ranges::all_of(a.dict().members(), is_in_b);
  }
  if (a.kind() == Value::Kind::Namespace) return &a.namespace_members() == &b.namespace_members();
  return a.is_undefined() || a.is_none();
}

bool less(const Value& a, const Value& b) {
  spend();
  if (a.is_integer() && b.is_integer()) return a.integer() < b.integer();
  if (a.is_string()) {
    spend_copying(std::min(a.view().size(), b.view().size()));
    return a.view() < b.view();
  }
  if (!a.is_list()) return a.number() < b.number();
  const auto [in_a, in_b] = std::ranges::mismatch(a.list(), b.list(), equal);
  return in_b != b.list().end() && (in_a == a.list().end() || less(*in_a, *in_b));
}

size_t Dict::place_of(std::string_view key) const {
  spend_scanning(key.size());
  if (members_.size() > kSmallDict) {
    const auto found = places_.find(key);
    return found == places_.end() ? members_.size() : found->second;
  }
  const auto has_key = [&](const Member& member) { return member.first.is_string() && member.first.view() == key; };
  return std::ranges::find_if(members_, has_key) - members_.begin();
}

size_t Dict::place_of(const Value& key) const {
  if (key.is_string()) return place_of(key.view());
  return std::ranges::find_if(members_, [&](const Member& member) { return equal(member.first, key); }) -
         members_.begin();
}

Value Dict::get(const Value& key) const {
  const size_t place = place_of(key);
  return place < members_.size() ? members_[place].second : Value();
}

Value Dict::get(std::string_view key) const {
  const size_t place = place_of(key);
  return place < members_.size() ? members_[place].second : Value();
}

void Dict::set(Value key, Value value) {
  if (const size_t place = place_of(key); place < members_.size()) {
    members_[place].second = std::move(value);
    return;
  }
  lease_.grow(kObjectBytes + sizeof(Member));
  members_.emplace_back(std::move(key), std::move(value));
  if (members_.size() <= kSmallDict) return;
  for (size_t place = members_.size() == kSmallDict + 1 ? 0 : members_.size() - 1; place < members_.size(); ++place) {
    if (members_[place].first.is_string()) places_.emplace(members_[place].first.view(), place);
  }
}

const Value* Arguments::find(size_t position, std::string_view name) const {
  if (position < positional.size()) return &positional[position];
  spend(named.size() / 8);
  const auto found = std::ranges::find_if(named, [&](const auto& argument) { return argument.first == name; });
  return found == named.end() ? nullptr : &found->second;
}

const Value& Arguments::at(size_t position, std::string_view name) const {
  const Value* value = find(position, name);
  if (value == nullptr) fail("the argument {} is missing", quote(name));
  return *value;
}

Value Arguments::get(size_t position, std::string_view name, const Value& fallback) const {
  const Value* value = find(position, name);
  return value == nullptr ? fallback : *value;
}

Arguments Arguments::without_first(size_t count) const {
  spend((positional.size() + named.size()) / 2);
  return {List(positional.begin() + std::min(count, positional.size()), positional.end()), named};
}

}  // namespace temper::jinja
