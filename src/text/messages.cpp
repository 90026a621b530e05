#include "text/messages.h"

#include <algorithm>

#include "core/error.h"
#include "files/file_io.h"
#include "text/jinja/builtins.h"

namespace temper {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

void check(bool holds, std::string_view field, std::string_view expected, const Value& value) {
  if (holds) return;
  if (value.is_undefined()) fail("{} is missing", field);
  fail("{} must be {}, but is {}", field, expected, value.type_name());
}

Dict without_nulls(const Value& object, std::string_view field) {
  check(object.is_dict(), field, "an object", object);
  Dict kept;
  for (const auto& [key, value] : object.dict().members()) {
    const bool no_calls = key.view() == "tool_calls" && value.is_list() && value.list().empty();
    if (!value.is_none() && !no_calls) kept.set(key, value);
  }
  return kept;
}

// Templates build markers such as "<|user|>" from the role, so the usual roles count as the template's own text.
Value normalize_role(const Value& role, const MessageStyle& style) {
  check(role.is_string(), "the role", "a string", role);
  if (role.view() == "developer" && !style.has_developer_role) return Value::text("system");
  for (const std::string_view known :
       {"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"}) {
    if (role.view() == known) return Value::text(known);
  }
  return role;
}

Value join(const List& texts, std::string_view separator) {
  return jinja::string_method("join")(Value::text(separator), {{Value(texts)}});
}

void normalize_content(Dict& message, const MessageStyle& style) {
  const Value content = message.get("content");
  const Value role = message.get("role");
  if (content.is_undefined()) {
    const bool calls_tools = !message.get("tool_calls").is_undefined();
    require(role.view() != "user" && role.view() != "system", "the content is missing");
    if (!calls_tools || style.no_content == MessageStyle::NoContent::Empty) message.set("content", Value::text(""));
    if (calls_tools && style.no_content == MessageStyle::NoContent::None) message.set("content", nullptr);
    return;
  }
  // In `transformers`, the result of a tool can be any value.
  const bool is_result = role.view() == "tool" || role.view() == "ipython";
  if (content.is_string() || (is_result && !is_list_of_parts(content))) return;
  check(content.is_list(), "the content", "a string or a list of parts", content);
  Value text = flatten_content(content);
  if (std::ranges::find(style.roles_with_parts, role.view()) == style.roles_with_parts.end())
    message.set("content", std::move(text));
}

Value normalize_arguments(const Value& arguments, MessageStyle::ToolArguments form) {
  using enum MessageStyle::ToolArguments;
  if (form == AsGiven || arguments.is_string() == (form == String)) return arguments;
  if (form == String) return jinja::to_json(arguments);
  if (arguments.view().empty()) return Dict();
  try {
    return jinja::from_json_text(arguments.string());
  } catch (const Error&) {
    return arguments;  // A model can write broken JSON, and the conversation must be able to go on.
  }
}

Value normalize_call(const Value& given, const MessageStyle& style) {
  Dict call = without_nulls(given, "a tool call");
  const auto normalize_function = [&](Dict& function) {
    const Value arguments = function.get("arguments");
    if (!arguments.is_undefined()) function.set("arguments", normalize_arguments(arguments, style.tool_arguments));
  };
  normalize_function(call);
  if (const Value given_function = call.get("function"); !given_function.is_undefined()) {
    Dict function = without_nulls(given_function, "the function of a tool call");
    normalize_function(function);
    call.set("function", std::move(function));
  }
  return call;
}

// Clients and templates have three names for a message's reasoning.
void alias_reasoning(Dict& message) {
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value reasoning = message.get(name);
    if (reasoning.is_undefined()) continue;
    if (message.get("thinking").is_undefined()) message.set("thinking", reasoning);
    return message.set("reasoning_content", reasoning);
  }
}

Value normalize_message(const Value& given, const MessageStyle& style) {
  Dict message = without_nulls(given, "it");
  message.set("role", normalize_role(message.get("role"), style));
  normalize_content(message, style);
  alias_reasoning(message);
  if (const Value calls = message.get("tool_calls"); !calls.is_undefined()) {
    check(calls.is_list(), "tool_calls", "a list", calls);
    List normal;
    for (const Value& call : calls.list()) normal.push_back(normalize_call(call, style));
    message.set("tool_calls", std::move(normal));
  }
  return message;
}

void join_system_messages(List& messages) {
  const auto is_system = [](const Value& message) { return message.dict().get("role").view() == "system"; };
  if (std::none_of(messages.begin() + 1, messages.end(), is_system)) return;
  List texts;
  for (const Value& message : messages) {
    if (is_system(message)) texts.push_back(flatten_content(message.dict().get("content")));
  }
  Dict joined;
  joined.set("role", Value::text("system"));
  joined.set("content", join(texts, "\n\n"));
  std::erase_if(messages, is_system);
  messages.emplace(messages.begin(), std::move(joined));
}

}  // namespace

bool is_list_of_parts(const Value& content) {
  const auto is_part = [](const Value& part) {
    return part.is_dict() && (part.dict().contains(Value::text("type")) || part.dict().contains(Value::text("text")));
  };
  return content.is_list() && std::ranges::all_of(content.list(), is_part);
}

Value flatten_content(const Value& content) {
  if (!content.is_list()) return jinja::to_string(content);
  List texts;
  for (const Value& part : content.list()) {
    check(part.is_dict() || part.is_string(), "a part of the content", "an object", part);
    const Value text = part.is_dict() ? part.dict().get("text") : part;
    if (const Value type = part.is_dict() ? part.dict().get("type") : Value();
        !text.is_string() && type.is_string() && type.view() != "text") {
      fail("content of type {} is not supported; only text is", quote(type.view()));
    }
    check(text.is_string(), "the text of a part", "a string", text);
    texts.push_back(text);
  }
  return join(texts, "\n");
}

Value normalize_messages(const Value& messages, const MessageStyle& style) {
  check(messages.is_list(), "'messages'", "a list", messages);
  require(!messages.list().empty(), "'messages' is empty");
  List normal;
  for (const Value& message : messages.list()) {
    try {
      normal.push_back(normalize_message(message, style));
    } catch (const Error& error) {
      fail("messages[{}]: {}", normal.size(), error.what());
    }
  }
  if (style.one_system_message) join_system_messages(normal);
  return normal;
}

}  // namespace temper
