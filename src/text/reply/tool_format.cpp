#include "text/reply/tool_format.h"

#include <fmt/core.h>

namespace temper {

std::vector<std::string> ToolFormat::heads(std::string_view function) const {
  std::vector<std::string> texts;
  texts.reserve(openings.size());
  for (const std::string_view opening : openings) {
    texts.push_back(fmt::format("{}{}{}{}", marker, opening, function, after_name));
  }
  return texts;
}

std::span<const ToolFormat> tool_formats() {
  static const std::vector<ToolFormat> kFormats = {
      {.name = "Qwen JSON",
       .marker = "<tool_call>",
       .openings = {"\n{\"name\": \""},
       .after_name = R"(", "arguments": )",
       .after_arguments = "}\n</tool_call>",
       .between = "\n<tool_call>\n{\"name\": \""},
      {.name = "Qwen tags",
       .marker = "<tool_call>",
       .openings = {"\n<function="},
       .after_name = ">",
       .tags = grammar::Tags{.open = "\n<parameter=", .name_close = ">\n", .close = "\n</parameter>"},
       .after_arguments = "\n</function>\n</tool_call>",
       .between = "\n<tool_call>\n<function="},
      {.name = "DeepSeek V3.1",
       .marker = "<｜tool▁calls▁begin｜>",
       .openings = {"<｜tool▁call▁begin｜>"},
       .after_name = "<｜tool▁sep｜>",
       .after_arguments = "<｜tool▁call▁end｜>",
       .between = "<｜tool▁call▁begin｜>",
       .close = "<｜tool▁calls▁end｜>"},
      {.name = "DeepSeek R1",
       .marker = "<｜tool▁calls▁begin｜>",
       .openings = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>"},
       .after_name = "\n```json\n",
       .after_arguments = "\n```<｜tool▁call▁end｜>",
       .between = "\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
       .close = "<｜tool▁calls▁end｜>"},
      {.name = "Llama 3",
       .openings = {R"({"name": ")", R"({"type": "function", "name": ")", R"(<|python_tag|>{"name": ")",
                    R"(<|python_tag|>{"type": "function", "name": ")"},
       .after_name = R"(", "parameters": )",
       .after_arguments = "}"},
  };
  return kFormats;
}

LooseMatch match_loosely(std::string_view text, std::string_view pattern) {
  size_t at = 0;
  for (const char wanted : pattern) {
    if (kWhiteSpace.find(wanted) != std::string_view::npos) continue;
    at = text.find_first_not_of(kWhiteSpace, at);
    if (at == std::string_view::npos) return {LooseMatch::Result::NotYet};
    if (text[at++] != wanted) return {LooseMatch::Result::No};
  }
  return {LooseMatch::Result::Yes, at};
}

}  // namespace temper
