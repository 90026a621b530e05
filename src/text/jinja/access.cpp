// Attributes, items, slices and iteration.

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace temper::jinja {
namespace {

using Kind = Value::Kind;

Method dict_method(std::string_view name) {
  if (name == "get") {
    return [](const Value& self, const Arguments& arguments) {
      const Value& key = arguments.at(0, "key");
      return self.dict().contains(key) ? self.dict().get(key) : arguments.get(1, "default");
    };
  }
  if (name == "items") return [](const Value& self, const Arguments&) { return pairs_of(self.dict(), Kind::Array); };
  if (name == "keys") return [](const Value& self, const Arguments&) { return iterate(self); };
  if (name == "copy") return [](const Value& self, const Arguments&) { return self; };
  if (name != "values") return nullptr;
  return [](const Value& self, const Arguments&) -> Value {
    List values;
    for (const auto& [key, value] : self.dict().members()) values.push_back(value);
    return values;
  };
}

Method list_method(std::string_view name) {
  if (name == "count") {
    return [](const Value& self, const Arguments& arguments) -> Value {
      return std::ranges::count_if(self.list(),
                                   [&](const Value& each) { return equal(each, arguments.at(0, "value")); });
    };
  }
  if (name != "index") return nullptr;
  return [](const Value& self, const Arguments& arguments) -> Value {
    const auto found =
        std::ranges::find_if(self.list(), [&](const Value& each) { return equal(each, arguments.at(0, "value")); });
    require(found != self.list().end(), "index() does not find its argument in the list");
    return found - self.list().begin();
  };
}

Value loop_attribute(const Value& loop, std::string_view name) {
  const List& items = loop.loop_items();
  const size_t index = loop.loop_index();
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == items.size();
  if (name == "length") return items.size();
  if (name == "revindex") return items.size() - index;
  if (name == "revindex0") return items.size() - index - 1;
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && index + 1 < items.size()) return items[index + 1];
  if (name != "cycle") return {};
  return Value::function([index](const Arguments& arguments) {
    return arguments.at(index % std::max<size_t>(arguments.positional.size(), 1), "value");
  });
}

// What Python's getattr() finds. As in the sandbox of `transformers`, no method changes a list or a mapping.
Value own_attribute(const Value& object, std::string_view name) {
  if (object.is_undefined()) object.refuse("a value");
  if (object.kind() == Kind::Namespace) return object.namespace_members().get(name);
  if (object.kind() == Kind::Loop) return loop_attribute(object, name);
  Method method = nullptr;
  if (object.is_dict()) method = dict_method(name);
  if (object.is_list()) method = list_method(name);
  if (object.is_string()) method = string_method(name);
  if (method == nullptr) return {};
  return Value::function([object, method](const Arguments& arguments) { return method(object, arguments); }, object);
}

// The offset of the character `count` places after the one at `from`.
size_t skip_characters(std::string_view text, size_t from, int64_t count) {
  spend_scanning(count);
  for (; count > 0; --count) from += first_char(text.substr(from)).size;
  return from;
}

Value substring(const Value& string, int64_t first, int64_t count) {
  const size_t begin = skip_characters(string.view(), 0, first);
  return Value::slice(string.string(), begin, skip_characters(string.view(), begin, count));
}

}  // namespace

Value attribute(const Value& object, std::string_view name) {
  Value own = own_attribute(object, name);
  return own.is_undefined() && object.is_dict() ? object.dict().get(name) : std::move(own);
}

Value item(const Value& object, const Value& key) {
  if (object.is_undefined()) object.refuse("a value");
  if (object.is_dict()) {
    if (Value member = object.dict().get(key); !member.is_undefined()) return member;
  }
  if (key.is_string()) return own_attribute(object, key.view());
  if (!key.is_integer() || !(object.is_list() || object.is_string())) return {};
  const int64_t size = length(object);
  const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
  if (index < 0 || index >= size) return {};
  return object.is_list() ? object.list()[index] : substring(object, index, 1);
}

Value slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  if (!sequence.is_list() && !sequence.is_string()) sequence.refuse("a list or a string");
  const int64_t size = length(sequence);
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  require(stride != 0, "the step of a slice is zero");
  // Going backwards, the bounds run from the last item down to one before the first.
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto bound = [&](const Value& given, int64_t open) {
    return given.is_none() ? open : std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t last = bound(stop, stride > 0 ? highest : lowest);
  if (sequence.is_string() && stride == 1) return substring(sequence, first, std::max<int64_t>(last - first, 0));

  const Value items = iterate(sequence);
  List taken;
  for (int64_t index = first; stride > 0 ? index < last : index > last; index += stride)
    taken.push_back(items.list()[index]);
  if (sequence.is_list()) return {std::move(taken), sequence.kind()};
  String joined;
  for (const Value& character : taken) joined.append(character.string());
  return joined;
}

Value iterate(const Value& iterable) {
  if (iterable.is_list()) return iterable;
  List items;
  if (iterable.is_dict()) {
    for (const auto& [key, value] : iterable.dict().members()) items.push_back(key);
  } else if (iterable.is_string()) {
    for (size_t at = 0; at < iterable.view().size(); at += items.back().view().size()) {
      items.push_back(Value::slice(iterable.string(), at, skip_characters(iterable.view(), at, 1)));
    }
  } else if (!iterable.is_undefined()) {
    iterable.refuse("something to loop over");
  }
  return items;
}

int64_t length(const Value& sized) {
  if (sized.is_list()) return std::ssize(sized.list());
  if (sized.is_dict()) return std::ssize(sized.dict().members());
  if (sized.is_undefined()) return 0;
  if (!sized.is_string()) sized.refuse("something with a length");
  std::string_view rest = sized.view();
  spend_scanning(rest.size());
  int64_t characters = 0;
  for (; !rest.empty(); ++characters) rest.remove_prefix(first_char(rest).size);
  return characters;
}

Value pairs_of(const Dict& dict, Value::Kind kind) {
  List pairs;
  for (const auto& [key, value] : dict.members()) pairs.emplace_back(List{key, value}, Kind::Tuple);
  return {std::move(pairs), kind};
}

}  // namespace temper::jinja
