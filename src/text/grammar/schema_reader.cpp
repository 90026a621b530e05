#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "files/file_io.h"

namespace temper::grammar {
namespace {

constexpr int kMaxDepth = 128;
constexpr size_t kWorkOfVisit = 16;
constexpr size_t kMaxMembers = 4096;

// Any other keyword is an annotation, as the standard has it.
constexpr std::string_view kEnforced[] = {"$ref",
                                          "allOf",
                                          "anyOf",
                                          "oneOf",
                                          "type",
                                          "enum",
                                          "const",
                                          "minimum",
                                          "maximum",
                                          "exclusiveMinimum",
                                          "exclusiveMaximum",
                                          "minLength",
                                          "maxLength",
                                          "pattern",
                                          "format",
                                          "items",
                                          "prefixItems",
                                          "minItems",
                                          "maxItems",
                                          "properties",
                                          "required",
                                          "additionalProperties"};
constexpr std::string_view kLacking[] = {"not",
                                         "if",
                                         "then",
                                         "else",
                                         "multipleOf",
                                         "contains",
                                         "uniqueItems",
                                         "additionalItems",
                                         "unevaluatedItems",
                                         "patternProperties",
                                         "propertyNames",
                                         "minProperties",
                                         "maxProperties",
                                         "dependencies",
                                         "dependentRequired",
                                         "dependentSchemas",
                                         "unevaluatedProperties",
                                         "$dynamicRef",
                                         "$recursiveRef"};

bool is_among(const auto& words, std::string_view word) { return std::ranges::find(words, word) != std::end(words); }

bool is_lacking(const std::string& keyword, const Json& value) {
  if (keyword == "uniqueItems") return value != false;
  if (keyword == "propertyNames") return value != Json{{"type", "string"}};
  return is_among(kLacking, keyword);
}

Types named_types(const Json& names) {
  constexpr std::pair<std::string_view, Types> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  Types types = 0;
  for (const Json& name : names) {  // A string iterates as a list of itself.
    const auto* found = std::ranges::find(kNames, name.is_string() ? name.get<std::string>() : "",
                                          &std::pair<std::string_view, Types>::first);
    if (found == std::end(kNames) || names.is_object()) fail("{} is not a type", quote(name.dump()));
    types |= found->second;
  }
  return types;
}

const Json& list_of(const Json& schema, const char* keyword) {
  static const Json kNone = Json::array();
  const Json* list = find_member(schema, keyword);
  require(!list || list->is_array(), "'{}' must be a list", keyword);
  return list ? *list : kNone;
}

// The values of const or enum, or null.
Json listed_values(const Json& schema) {
  if (schema.contains("const")) return Json::array({schema["const"]});
  return find_member(schema, "enum") ? list_of(schema, "enum") : Json();
}

// A keyword for "the rest" would take on another meaning beside the other schema's listed parts.
void require_same_parts(const Json& schema, const Json& other) {
  const Json* rest = find_member(schema, "additionalProperties");
  if (const Json* properties = find_member(other, "properties"); rest && *rest != true && properties) {
    for (const auto& property : properties->items()) {
      require(schema.contains("properties") && schema["properties"].contains(property.key()),
              "'additionalProperties' cannot be combined with another schema's properties");
    }
  }
  require(!schema.contains("items") || !other.contains("prefixItems") || schema.contains("prefixItems"),
          "'items' cannot be combined with another schema's 'prefixItems'");
}

size_t work_of_copying(const Json& value) {
  size_t work = 1 + (value.is_string() ? value.get_ref<const std::string&>().size() / 32 : 0);
  if (!value.is_structured()) return work;
  for (auto part = value.begin(); part != value.end(); ++part) {
    work += work_of_copying(*part) + (value.is_object() ? part.key().size() / 32 : 0);
  }
  return work;
}

// A list that grows, since a nest of lists could grow too deep for the stack.
void add_demand(Json& schema, const Json& demand) {
  const Json* list = find_member(schema, "allOf");
  if (!list || !list->is_array()) schema = Json{{"allOf", Json::array({schema})}};
  schema["allOf"].push_back(demand);
}

Json without(Json schema, const char* keyword) {
  schema.erase(keyword);
  return schema;
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

bool asserts_beyond(const Json& schema, std::initializer_list<std::string_view> keywords) {
  if (!schema.is_object()) return schema != true;
  const auto& members = schema.get_ref<const Json::object_t&>();
  return std::ranges::any_of(members, [&](const auto& member) {
    return (is_among(kEnforced, member.first) || is_lacking(member.first, member.second)) &&
           !is_among(keywords, member.first);
  });
}

Json SchemaReader::merged(Json schema, const Json& other) {
  if (schema == false || other == true) return schema;
  if (schema == true || other == false) return other;
  require(schema.is_object() && other.is_object(), "a schema must be an object");
  spend(member(schema, "properties").size() * member(other, "properties").size() / 4);
  require_same_parts(schema, other);
  require_same_parts(other, schema);
  for (const auto& [keyword, value] : other.get_ref<const Json::object_t&>()) {
    if (!is_among(kEnforced, keyword) && !is_lacking(keyword, value)) continue;
    Json& own = schema.emplace(keyword, Json(value)).first.value();
    if (own == value) continue;
    if ((keyword == "required" || keyword == "allOf") && own.is_array() && value.is_array()) {
      own.insert(own.end(), value.begin(), value.end());
    } else if (keyword == "properties" && own.is_object() && value.is_object()) {
      require(own.size() + value.size() <= kMaxMembers, "an object has more than {} properties", kMaxMembers);
      for (const auto& [name, part] : value.get_ref<const Json::object_t&>()) {
        const auto [place, added] = own.emplace(name, Json(part));
        if (!added) add_demand(*place, part);
      }
    } else if (keyword == "type" && (named_types(value) & ~named_types(own)) == 0) {
      own = value;
    } else {
      require(keyword == "type" && (named_types(own) & ~named_types(value)) == 0,
              "two different '{}' cannot be combined", keyword);
    }
  }
  return schema;
}

void SchemaReader::spend(size_t work) {
  budget_.left -= static_cast<int64_t>(work);
  require(budget_.left >= 0, "it is too large");
}

void SchemaReader::visit(const Json& schema, int depth) {
  require(depth <= kMaxDepth, "it is nested more than {} levels deep, or is defined as itself", kMaxDepth);
  require(schema.is_object() || schema.is_boolean(), "a schema must be an object, not {}", schema.type_name());
  if (schema.is_boolean()) return;
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    require(!is_lacking(keyword, value), "'{}' is not supported", keyword);
    if (value.size() > kMaxMembers) fail("{} has more than {} entries", quote(keyword), kMaxMembers);
    spend(is_among(kEnforced, keyword) ? work_of_copying(value) : 1);
  }
  spend(kWorkOfVisit);
}

const Json& SchemaReader::resolve(const Json& reference) {
  require(reference.is_string(), "'$ref' must be a string");
  const auto& text = reference.get_ref<const std::string&>();
  require(text.starts_with('#'), "the reference {} is not within the schema, which is not supported", quote(text));
  try {
    const Json::json_pointer pointer(text.substr(1));
    const Json& target = root_.at(pointer);
    for (auto outer = pointer; !outer.empty();) spend(root_.at(outer = outer.parent_pointer()).size() / 8);
    return target;
  } catch (const Json::exception&) {
    fail("the reference {} names nothing", quote(text));
  }
}

Json SchemaReader::flattened(const Json& schema, int depth) {
  visit(schema, depth);
  if (schema.is_boolean()) return schema;
  Json flat = Json::object();
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (is_among(kEnforced, keyword) && keyword != "$ref" && keyword != "allOf") flat[keyword] = value;
  }
  if (const Json* reference = find_member(schema, "$ref")) {
    flat = merged(std::move(flat), flattened(resolve(*reference), depth + 1));
  }
  for (const Json& part : list_of(schema, "allOf")) flat = merged(std::move(flat), flattened(part, depth + 1));
  return flat;
}

Types SchemaReader::types(const Json& schema, int depth) {
  visit(schema, depth);
  if (schema.is_boolean()) return schema == true ? kAnyType : 0;
  const Json* named = find_member(schema, "type");
  Types possible = named ? named_types(*named) : kAnyType;
  if (const Json* reference = find_member(schema, "$ref")) possible &= types(resolve(*reference), depth + 1);
  for (const Json& part : list_of(schema, "allOf")) possible &= types(part, depth + 1);
  for (const char* keyword : {"anyOf", "oneOf"}) {
    Types any = find_member(schema, keyword) ? 0 : kAnyType;
    for (const Json& part : list_of(schema, keyword)) any |= types(part, depth + 1);
    possible &= any;
  }
  const Json values = listed_values(schema);
  Types listed = values.is_null() ? kAnyType : 0;
  for (const Json& value : values) listed |= type_of(value);
  return possible & listed;
}

Json SchemaReader::alternatives(const Json& schema) {
  const char* keyword = find_member(schema, "anyOf") ? "anyOf" : "oneOf";
  if (!find_member(schema, keyword)) return nullptr;
  const Json rest = without(schema, keyword);
  Json parts = list_of(schema, keyword);
  if (asserts_beyond(rest, {})) {
    spend(parts.size() * work_of_copying(rest));
    for (Json& part : parts) part = flattened(merged(rest, part));
  }
  for (size_t i = 0; std::string_view(keyword) == "oneOf" && i < parts.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      require(exclude_each_other(parts[i], parts[j], 0),
              "'oneOf' is supported only where the alternatives differ in type, in constant or in a required "
              "property; use 'anyOf'");
    }
  }
  return parts;
}

// Whether no value that the grammar of one gives can meet the other.
bool SchemaReader::exclude_each_other(const Json& one, const Json& other, int depth) {
  spend(1);
  const Types shared = types(one) & types(other);
  if (shared == 0) return true;
  const Json left = flattened(one);
  const Json right = flattened(other);
  const Json left_values = listed_values(left);
  if (const Json right_values = listed_values(right); !left_values.is_null() && !right_values.is_null()) {
    spend(work_of_copying(left_values) * right_values.size() / 8);
    return std::ranges::none_of(left_values, [&](const Json& value) {
      return std::find(right_values.begin(), right_values.end(), value) != right_values.end();
    });
  }
  const Json* left_properties = find_member(left, "properties");
  const Json* right_properties = find_member(right, "properties");
  if (depth > 0 || !left_properties || !right_properties || (shared != kObject && shared != kAnyType)) return false;

  const auto names = [](const Json& schema) {
    return schema["properties"].size() + list_of(schema, "required").size();
  };
  spend(names(left) * names(right) / 8);

  // An object that lists properties gets no others unless it asks for them.
  const auto never_has_what_it_needs = [](const Json& written, const Json& judge) {
    const Json* rest = find_member(written, "additionalProperties");
    const Json& own = list_of(written, "required");
    return (!rest || *rest == false) && !written["properties"].empty() &&
           !asserts_beyond(written, {"type", "properties", "required", "additionalProperties"}) &&
           std::ranges::any_of(list_of(judge, "required"), [&](const Json& name) {
             return name.is_string() && !written["properties"].contains(name.get<std::string>()) &&
                    std::find(own.begin(), own.end(), name) == own.end();
           });
  };
  if (never_has_what_it_needs(left, right) && never_has_what_it_needs(right, left)) return true;
  const auto tells_apart = [&](const Json& name) {
    const Json* left_part = name.is_string() ? find_member(*left_properties, name.get<std::string>()) : nullptr;
    const Json* right_part = name.is_string() ? find_member(*right_properties, name.get<std::string>()) : nullptr;
    return left_part && right_part && exclude_each_other(*left_part, *right_part, depth + 1);
  };
  return std::ranges::any_of(list_of(left, "required"), tells_apart) ||
         std::ranges::any_of(list_of(right, "required"), tells_apart);
}

}  // namespace temper::grammar
