#include <nlohmann/json.hpp>

#include "text/jinja/builtins.h"

namespace temper::jinja {

Value from_json(const Json& json, bool untrusted) {
  spend();
  if (json.is_string()) return Value::text(json.get_ref<const std::string&>(), untrusted);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer() && !(json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX))
    return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array()) {
    List items;
    for (const Json& each : json) items.push_back(from_json(each, untrusted));
    return items;
  }
  if (!json.is_object()) return nullptr;
  Dict members;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    members.set(Value::text(key, untrusted), from_json(value, untrusted));
  }
  return members;
}

Value from_json_text(const Text& text) {
  spend(text.size() / 2);
  return from_json(parse_json(text.str(), "a string"), !text.untrusted().empty());
}

}  // namespace temper::jinja
