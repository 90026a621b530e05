#include "text/message_style.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "text/jinja/builtins.h"

namespace temper {
namespace {

constexpr int64_t kProbeSteps = 100'000;

constexpr std::string_view kTools =
    R"([{"type": "function", "function": {"name": "listed", "description": "d", "parameters": )"
    R"({"type": "object", "properties": {"p": {"type": "string", "description": "d"}}, "required": ["p"]}}}])";

std::string message(std::string_view role, std::string_view content) {
  return fmt::format(R"({{"role": "{}", "content": {}}})", role, content);
}

std::string tool_exchange(std::string_view content, std::string_view result) {
  return fmt::format(R"({{"role": "user", "content": "u"}}, {{"role": "assistant", "content": {}, "tool_calls": [)"
                     R"({{"id": "call00001", "type": "function", "function": )"
                     R"({{"name": "probe_call", "arguments": {{"probe_key": "v"}}}}}}]}}, )"
                     R"({{"role": "tool", "tool_call_id": "call00001", "name": "f", "content": {}}})",
                     content, result);
}

size_t occurrences(const std::optional<std::string>& prompt, std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; prompt && (at = prompt->find(text, at)) != std::string::npos; at += text.size()) ++count;
  return count;
}

class Prober {
 public:
  explicit Prober(const RequestRenderer& render) : render_(render) {}

  MessageStyle run(std::string_view source) {
    style_.has_developer_role =
        source.find("'developer'") != source.npos || source.find("\"developer\"") != source.npos;
    find_tool_arguments();
    find_no_content();
    find_roles_with_parts();
    find_system_messages();
    return style_;
  }

 private:
  // Nothing if the template fails.
  std::optional<std::string> prompt(const std::string& messages, bool with_tools = false) const {
    try {
      const jinja::Budget budget(kProbeSteps);
      const Text request(fmt::format(R"({{"messages": [{}], "tools": {}}})", messages, with_tools ? kTools : "[]"));
      return render_(jinja::from_json_text(request), style_).str();
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  // Some templates show a call only if its message has no content.
  std::optional<std::string> prompt_with_call() {
    style_.no_content = MessageStyle::NoContent::None;
    const std::optional<std::string> with_content = prompt(tool_exchange(R"("")", R"("r")"), true);
    return occurrences(with_content, "probe_call") > 0 ? with_content : prompt(tool_exchange("null", R"("r")"), true);
  }

  void find_tool_arguments() {
    using enum MessageStyle::ToolArguments;
    const std::optional<std::string> as_object = prompt_with_call();
    if (occurrences(as_object, "{'probe_key'") > 0) style_.tool_arguments = AsGiven;
    if (as_object) return;
    style_.tool_arguments = String;
    if (!prompt_with_call()) style_.tool_arguments = Object;
  }

  void find_no_content() {
    using enum MessageStyle::NoContent;
    const size_t usual_nones = occurrences(prompt(tool_exchange(R"("")", R"("r")"), true), "None");
    for (const auto form : {Omitted, None, Empty}) {
      style_.no_content = form;
      const std::optional<std::string> rendered = prompt(tool_exchange("null", R"("r")"), true);
      if (occurrences(rendered, "probe_call") > 0 && occurrences(rendered, "None") <= usual_nones) return;
    }
  }

  void find_roles_with_parts() {
    const std::string user = message("user", R"("u")");
    for (const std::string role : {"system", "developer", "user", "assistant", "tool"}) {
      const auto conversation = [&](std::string_view content) {
        if (role == "tool") return tool_exchange("null", content);
        if (role == "user") return message(role, content);
        return fmt::format("{}{}, {}", role == "assistant" ? user + ", " : "", message(role, content), user);
      };
      style_.roles_with_parts.push_back(role);
      const std::optional<std::string> as_parts = prompt(conversation(R"([{"type": "text", "text": "t"}])"));
      if (!as_parts || as_parts != prompt(conversation(R"("t")"))) style_.roles_with_parts.pop_back();
    }
  }

  void find_system_messages() {
    const std::string first = message("system", R"("probe_system")") + ", ";
    const std::string user = message("user", R"("u")");
    const std::string reply = ", " + message("assistant", R"("a")") + ", ";
    const size_t each = occurrences(prompt(first + user + reply + user), "probe_system");
    style_.one_system_message = occurrences(prompt(first + first + user + reply + first + user), "probe_system") <
                                std::min<size_t>(each, 1) * 3;
  }

  const RequestRenderer& render_;
  MessageStyle style_;
};

}  // namespace

MessageStyle find_message_style(std::string_view source, const RequestRenderer& render) {
  return Prober(render).run(source);
}

}  // namespace temper
