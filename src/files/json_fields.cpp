#include "files/json_fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace temper {

const Json* find_member(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& member(const Json& object, std::string_view name) {
  static const Json kNull;
  const Json* found = find_member(object, name);
  return found ? *found : kNull;
}

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object()) fail("{} must be a JSON object", path_.empty() ? "the request" : "'" + path_ + "'");
}

std::string Fields::path_of(std::string_view name) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", name);
}

void Fields::check(bool holds, std::string_view name, std::string_view expected) const {
  if (holds) return;
  if (!find(name)) fail("'{}' is missing", path_of(name));
  fail("'{}' must be {}", path_of(name), expected);
}

bool Fields::boolean(std::string_view name, bool otherwise) const {
  const Json* value = find(name);
  check(!value || value->is_boolean(), name, "true or false");
  return value ? value->get<bool>() : otherwise;
}

double Fields::number(std::string_view name, double otherwise) const {
  const Json* value = find(name);
  check(!value || value->is_number(), name, "a number");
  return value ? value->get<double>() : otherwise;
}

int64_t Fields::integer(std::string_view name, std::optional<int64_t> otherwise, int64_t least, int64_t most) const {
  const Json* value = find(name);
  if (!value && otherwise) return *otherwise;
  const double near = value && value->is_number() ? value->get<double>() : NAN;
  const bool fits = value && value->is_number_integer()
                        ? !value->is_number_unsigned() || value->get<uint64_t>() <= INT64_MAX
                        : std::trunc(near) == near && std::abs(near) < 0x1p63;
  check(fits && value->get<int64_t>() >= least && value->get<int64_t>() <= most, name,
        fmt::format("a whole number from {} to {}", least, most));
  return value->get<int64_t>();
}

std::string Fields::string(std::string_view name, std::optional<std::string_view> otherwise) const {
  const Json* value = find(name);
  check(value ? value->is_string() : otherwise.has_value(), name, "a string");
  return value ? value->get<std::string>() : std::string(*otherwise);
}

Fields Fields::object(std::string_view name) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(name);
  return Fields(value ? *value : kEmpty, path_of(name));
}

std::vector<Fields> Fields::objects(std::string_view name) const {
  const Json* list = find(name);
  check(!list || list->is_array(), name, "a list");
  std::vector<Fields> items;
  for (size_t i = 0; list && i < list->size(); ++i)
    items.emplace_back((*list)[i], fmt::format("{}[{}]", path_of(name), i));
  return items;
}

}  // namespace temper
