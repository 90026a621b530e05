#pragma once

#include <string>
#include <vector>

#include "text/jinja/value.h"

namespace temper {

// The forms of message that one template expects, where templates differ. Most get a request just as it came.
struct MessageStyle {
  enum class NoContent { Omitted, None, Empty };
  enum class ToolArguments {
    Object,   // A JSON string is parsed.
    AsGiven,  // The template prints the value, which is right only for a string.
    String,   // It fails on an object, which is written out as JSON.
  };

  NoContent no_content = NoContent::Omitted;
  ToolArguments tool_arguments = ToolArguments::Object;
  std::vector<std::string> roles_with_parts;  // For other roles, a list of text parts is joined into a string.
  bool has_developer_role = false;            // Otherwise such a message is a system message.
  bool one_system_message = false;            // All system messages are joined into one, at the start.
};

// Tells a tool's result that comes in parts from one that is itself a list.
bool is_list_of_parts(const jinja::Value& content);

// A list of parts must hold only text, which is joined. Any other value is printed.
jinja::Value flatten_content(const jinja::Value& content);

// Checks the "messages" of a request, and gives them the template's style. Nulls and empty tool_calls are dropped.
jinja::Value normalize_messages(const jinja::Value& messages, const MessageStyle& style);

}  // namespace temper
