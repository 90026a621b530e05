#include "text/grammar/json_schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "files/file_io.h"
#include "text/grammar/json_syntax.h"
#include "text/grammar/regex.h"

namespace temper::grammar {
namespace {

constexpr size_t kMaxSchemaBytes = 1'000'000;

std::string format_pattern(const std::string& format) {
  std::string date = R"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
                     R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*)";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return "(" + date + ")T" + time;
  if (format == "uuid") return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (format == "ipv4") return octet + R"((\.)" + octet + "){3}";
  if (format == "hostname") return label + R"((\.)" + label + "){0,5}";
  if (format == "email") return R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + label + R"((\.)" + label + "){1,3}";
  if (format == "uri") return R"([a-z][a-z0-9+.-]{0,20}://([\w.-]+(:\d{1,5})?)?([/?])" + path + ")?(#" + path + ")?";
  fail("the format {} is not supported", quote(format));
}

int64_t count_of(const Json& schema, const char* keyword, int64_t otherwise) {
  const Json* count = find_member(schema, keyword);
  if (!count) return otherwise;
  require(type_of(*count) == kInteger && *count >= 0, "'{}' must be a whole number, and not negative", keyword);
  return static_cast<int64_t>(std::min(count->get<double>(), 1e18));
}

// The tighter of a bound and its exclusive form. `sign` is 1 for a lower bound and -1 for an upper one.
std::optional<Bound> bound_of(const Json& schema, const char* keyword, const char* exclusive_keyword, int sign) {
  const Json* value = find_member(schema, keyword);
  const Json* exclusive = find_member(schema, exclusive_keyword);
  require(!value || value->is_number(), "'{}' must be a number", keyword);
  require(!exclusive || exclusive->is_number() || exclusive->is_boolean(), "'{}' must be a number", exclusive_keyword);
  bool inclusive = !exclusive || *exclusive != true;  // Draft 4 has a flag here.
  if (exclusive && exclusive->is_number() && (!value || (sign > 0 ? *exclusive >= *value : *exclusive <= *value))) {
    value = exclusive;
    inclusive = false;
  }
  if (!value) return std::nullopt;
  if (value->is_number_integer()) return make_bound(value->dump(), inclusive);
  std::array<char, 400> digits{};
  const auto written = std::to_chars(digits.begin(), digits.end(), value->get<double>(), std::chars_format::fixed);
  return make_bound({digits.data(), written.ptr}, inclusive);
}

// Where there is no "type", the keywords tell which was meant.
Types intended_types(const Json& schema) {
  const auto has = [&](std::initializer_list<const char*> keywords) {
    return std::ranges::any_of(keywords, [&](const char* keyword) { return schema.contains(keyword); });
  };
  if (has({"type"})) return kAnyType;
  if (has({"properties", "required", "additionalProperties"})) return kObject;
  if (has({"items", "prefixItems", "minItems", "maxItems"})) return kArray;
  if (has({"pattern", "format", "minLength", "maxLength"})) return kString;
  return has({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) ? kInteger | kFraction : kAnyType;
}

// Tags have no escapes, so a text in one must not hold what ends it.
std::string bare(const std::string& text, std::string_view end) {
  if (fmt::format("{}{}", text, end).find(end) < text.size()) fail("{} cannot be written in a tag", quote(text));
  return text;
}

class Compiler {
 public:
  Compiler(Grammar& grammar, const Json& root, SchemaBudget& budget)
      : grammar_(grammar),
        reader_(root, budget),
        space_(space_rule(grammar)),
        comma_(grammar.literal(",", space_)),
        character_(string_character_rule(grammar, CharSet::all())) {
    require(root.dump().size() <= kMaxSchemaBytes, "it is longer than {} bytes", kMaxSchemaBytes);
  }

  // Where a value stands.
  struct Place {
    int depth = 0;
    const Tags* in_tag = nullptr;   // It is the text of a tag, and the rule includes the tag's end.
    bool is_arguments = false;      // It must be an object,
    const Tags* as_tags = nullptr;  // written in these.
    Place inside() const { return {.depth = depth + 1}; }
    bool is_plain() const { return !in_tag && !is_arguments; }
  };

  Node value(const Json& given, Place place) {
    reader_.visit(given, ++place.depth);
    if (place.is_plain() && !asserts_beyond(given, {"$ref"})) return shared(find_member(given, "$ref"), place);
    const Json schema = given == true ? Json::object() : reader_.flattened(given);
    if (schema == false) return kNever;
    Node rule = kNever;
    if (const Json parts = reader_.alternatives(schema); !parts.is_null()) {
      for (const Json& part : parts) rule = grammar_.either(rule, value(part, place));
      return rule;
    }
    const Types types = reader_.types(schema) & (place.is_arguments ? kObject : intended_types(schema));
    if (schema.contains("const") || find_member(schema, "enum")) return listed(schema, types, place);
    return of_types(schema, types, place);
  }

 private:
  Node either(Node one, Node other) { return grammar_.either(one, other); }
  Node ending(Node rule, const Place& place) {
    return place.in_tag ? grammar_.call(rule, grammar_.literal(place.in_tag->close, kEnd)) : rule;
  }

  // The one rule for a reference, or for any value at all.
  Node shared(const Json* reference, const Place& place) {
    const Json* target = reference ? &reader_.resolve(*reference) : nullptr;
    if (const auto known = rules_.find(target); known != rules_.end()) return known->second;
    const Node rule = rules_[target] = grammar_.declare();
    if (!target) return grammar_.define(rule, of_types(Json::object(), kAnyType, place));
    reader_.types(*target);  // Refuses a schema that comes back to itself before any text is written.
    return grammar_.define(rule, value(*target, place));
  }

  Node listed(const Json& schema, Types types, const Place& place) {
    require(!asserts_beyond(schema, {"type", "const", "enum"}), "'enum' and 'const' can be combined only with 'type'");
    require(!place.as_tags, "a function's arguments cannot be an 'enum'");
    const Json* constant = schema.contains("const") ? &schema["const"] : nullptr;
    Node rule = kNever;
    for (const Json& item : find_member(schema, "enum") ? schema["enum"] : Json::array({*constant})) {
      if ((type_of(item) & types) == 0 || (constant && item != *constant)) continue;
      const bool is_bare = place.in_tag && item.is_string();
      rule = either(rule, grammar_.literal(is_bare ? bare(item, place.in_tag->close) : item.dump(), kEnd));
    }
    return ending(rule, place);
  }

  Node of_types(const Json& schema, Types types, const Place& place) {
    Node rule = kNever;
    if (types & kNull) rule = grammar_.literal("null", kEnd);
    if (types & kBoolean) rule = either(rule, either(grammar_.literal("true", kEnd), grammar_.literal("false", kEnd)));
    if (types & kInteger) rule = either(rule, number(schema, (types & kFraction) == 0));
    if (types & kArray) rule = either(rule, array(schema, place));
    if (types & kObject) rule = either(rule, object(schema, place));
    return either(ending(rule, place), types & kString ? string(schema, place) : kNever);
  }

  Node number(const Json& schema, bool integer) {
    const std::optional<Bound> least = bound_of(schema, "minimum", "exclusiveMinimum", 1);
    const std::optional<Bound> most = bound_of(schema, "maximum", "exclusiveMaximum", -1);
    if (least || most) return number_rule(grammar_, integer, least, most);
    Node& unbounded = unbounded_numbers_[integer];
    if (unbounded == kNever) unbounded = number_rule(grammar_, integer, least, most);
    return unbounded;
  }

  Node string(const Json& schema, const Place& place) {
    const int64_t least = count_of(schema, "minLength", 0);
    const int64_t most = count_of(schema, "maxLength", kUnbounded);
    const bool counted = least > 0 || most != kUnbounded;
    const Json* pattern = find_member(schema, "pattern");
    const Json* format = find_member(schema, "format");
    require(counted + (pattern != nullptr) + (format != nullptr) <= 1,
            "a string may have only one of 'pattern', 'format' and bounds on its length");
    const Node end = grammar_.literal(place.in_tag ? place.in_tag->close : "\"", kEnd);
    Node rule = kNever;
    if (pattern || format) {
      require((pattern ? pattern : format)->is_string(), "'pattern' and 'format' must be strings");
      const CharacterRule character = [&](const CharSet& set) {
        return place.in_tag ? grammar_.character(set.without(CharSet::of(place.in_tag->close[0])), kEnd)
                            : string_character_rule(grammar_, set);
      };
      const std::string text = pattern ? pattern->get<std::string>() : "^(" + format_pattern(*format) + ")$";
      rule = grammar_.call(regex_rule(grammar_, text, character), end);
    } else if (place.in_tag) {
      rule = counted ? counted_in_tag(least, most, *place.in_tag, end) : grammar_.until(place.in_tag->close, kEnd);
    } else {
      rule = grammar_.repeat(character_, least, most, end);
    }
    return place.in_tag ? rule : grammar_.literal("\"", rule);
  }

  // So that the text cannot hold the tag's end, it never has the first two bytes of that in a row.
  Node counted_in_tag(int64_t least, int64_t most, const Tags& tags, Node end) {
    const CharSet usual = CharSet::of(tags.close[0]).complement();
    const std::array rules = {grammar_.character(usual, kEnd),
                              grammar_.character(usual.without(CharSet::of(tags.close[1])), kEnd)};
    std::array<Node, 2> after = {kNever, kNever};  // [whether the last character was that first byte]
    const auto step = [&](int state, Node otherwise) {
      const Node first_byte = grammar_.literal(tags.close.substr(0, 1), after[1]);
      return either(either(grammar_.call(rules[state], after[0]), first_byte), otherwise);
    };
    if (most == kUnbounded) {
      after = {grammar_.declare(), grammar_.declare()};
      for (const int state : {0, 1}) grammar_.define(after[state], step(state, end));
    }
    for (int64_t count = most == kUnbounded ? least - 1 : std::min(most, kMaxRepeats); count >= 0; --count) {
      after = {step(0, count >= least ? end : kNever), step(1, count >= least ? end : kNever)};
    }
    return after[0];
  }

  Node bracketed(std::string_view open, Node contents, std::string_view close) {
    const Node end = grammar_.call(space_, grammar_.literal(close, kEnd));
    return grammar_.literal(open, grammar_.call(space_, grammar_.call(contents, end)));
  }

  Node array(const Json& schema, const Place& place) {
    const int64_t least = count_of(schema, "minItems", 0);
    const int64_t most = count_of(schema, "maxItems", kUnbounded);
    const Json* items = find_member(schema, "items");
    const Json* prefix = find_member(schema, "prefixItems");
    if (items && items->is_array() && !prefix) std::swap(items, prefix);  // As drafts before 2020 write a tuple.
    require(!prefix || prefix->is_array(), "'prefixItems' must be a list");
    const Node rest =
        items || !prefix || least > std::ssize(*prefix) ? value(items ? *items : Json(true), place.inside()) : kNever;

    const int64_t listed = std::min<int64_t>(prefix ? std::ssize(*prefix) : 1, most);
    if (listed == 0 && most > 0) fail("'prefixItems' is empty");
    Node contents = grammar_.repeat(grammar_.call(comma_, rest), std::max<int64_t>(least - listed, 0),
                                    most == kUnbounded ? most : most - listed, kEnd);
    for (int64_t index = listed; index-- > 0;) {
      const Node item = grammar_.call(prefix ? value((*prefix)[index], place.inside()) : rest, contents);
      contents = either(index == 0 ? item : grammar_.call(comma_, item), index >= least ? kEnd : kNever);
    }
    return bracketed("[", contents, "]");
  }

  Node object(const Json& schema, const Place& place) {
    const Json* listed = find_member(schema, "properties");
    const Json* required = find_member(schema, "required");
    const Json* rest = find_member(schema, "additionalProperties");
    require(!listed || listed->is_object(), "'properties' must be an object");
    require(!required || (required->is_array() && std::ranges::all_of(*required, &Json::is_string)),
            "'required' must be a list of names");
    const Json others = rest ? *rest : Json(true);
    std::set<std::string_view> needed;
    for (size_t i = 0; required && i < required->size(); ++i)
      needed.insert((*required)[i].get_ref<const std::string&>());

    const Tags* tags = place.as_tags;
    const auto member = [&](Node name, const Json& part) {
      const Node rule = value(part, {.depth = place.depth + 1, .in_tag = tags});
      if (tags) return grammar_.literal(tags->open, grammar_.call(name, grammar_.literal(tags->name_close, rule)));
      return grammar_.call(name, grammar_.literal(":", either(grammar_.literal(" ", rule), rule)));
    };
    std::vector<Member> members;
    std::vector<std::string> names;
    const auto add = [&](const std::string& name, const Json& part) {
      const Node spelled = grammar_.literal(tags ? bare(name, tags->name_close) : Json(name).dump(), kEnd);
      members.push_back({member(spelled, part), needed.erase(name) > 0});
      names.push_back(name);
    };
    if (listed) {
      for (const auto& [name, part] : listed->get_ref<const Json::object_t&>()) add(name, part);
    }
    for (size_t i = 0; !needed.empty(); ++i) {
      if (const auto& name = (*required)[i].get_ref<const std::string&>(); needed.contains(name)) add(name, others);
    }

    // A schema that lists properties means those, unless it asks for more.
    Node extra = kNever;
    const bool open = rest ? *rest != false : !listed || (listed->empty() && !place.is_arguments);
    if (open && !tags) extra = member(other_string_rule(grammar_, names), others);
    if (open && tags && names.empty()) {
      const Node letter = grammar_.character(CharSet{{0, ' '}, {'<', '>'}}.complement(), kEnd);
      extra = member(grammar_.repeat(letter, 1, kUnbounded, kEnd), others);
    }
    const Node contents = members_rule(grammar_, members, extra, tags ? kEnd : comma_, place.is_arguments);
    return tags ? contents : bracketed("{", contents, "}");
  }

  Grammar& grammar_;
  SchemaReader reader_;
  Node space_;
  Node comma_;
  Node character_;
  std::array<Node, 2> unbounded_numbers_{};
  std::map<const Json*, Node> rules_;
};

}  // namespace

Node value_rule(Grammar& grammar, const Json& schema, SchemaBudget& budget) {
  return Compiler(grammar, schema, budget).value(schema, {});
}

Node arguments_rule(Grammar& grammar, const Json& schema, const Tags* tags, SchemaBudget& budget) {
  return Compiler(grammar, schema, budget).value(schema, {.is_arguments = true, .as_tags = tags});
}

std::map<std::string, Types, std::less<>> property_types(const Json& schema, SchemaBudget& budget) {
  std::map<std::string, Types, std::less<>> types;
  SchemaReader reader(schema, budget);
  const auto add = [&](const Json& object) {
    const Json* properties = find_member(object, "properties");
    if (!properties) return;
    for (const auto& property : properties->items()) {
      const Json* named = find_member(property.value(), "type");
      types[property.key()] |= reader.types(named ? Json{{"type", *named}} : property.value());
    }
  };
  try {
    add(schema);
    const Json flat = reader.flattened(schema);
    add(flat);
    for (const Json& part : reader.alternatives(flat)) add(reader.flattened(part));
  } catch (const Error&) {
    return types;  // The rest may be of any type.
  }
  return types;
}

}  // namespace temper::grammar
