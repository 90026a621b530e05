#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/json_schema.h"

namespace temper {

constexpr std::string_view kThinkOpen = "<think>";
constexpr std::string_view kThinkClose = "</think>";

// How a family of models writes tool calls. The grammar, the parser and the recognition of a template all read this:
//
//   marker opening NAME after_name ARGUMENTS after_arguments (between NAME after_name ARGUMENTS ...)* close
struct ToolFormat {
  std::string_view name;
  std::string_view marker;                 // With none, calls can only be the whole reply.
  std::vector<std::string_view> openings;  // The first is the one that templates write.
  std::string_view after_name;
  std::optional<grammar::Tags> tags;  // Otherwise the arguments are JSON.
  std::string_view after_arguments;
  std::string_view between;  // With none, a reply has one call.
  std::string_view close;

  // The texts from the start of the calls to the arguments of the first, if that calls `function`.
  std::vector<std::string> heads(std::string_view function) const;
};

// The first is the one that a model is taught when its template has none of them.
std::span<const ToolFormat> tool_formats();

struct LooseMatch {
  enum class Result { No, NotYet, Yes };
  Result result = Result::No;
  size_t size = 0;  // Of the text that matched.
};

// Whether `text` starts with `pattern`, when white space counts in neither.
LooseMatch match_loosely(std::string_view text, std::string_view pattern);

constexpr std::string_view kWhiteSpace = " \t\r\n";

}  // namespace temper
