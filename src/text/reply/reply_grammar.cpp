#include "text/reply/reply_grammar.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/log.h"
#include "files/file_io.h"
#include "text/grammar/json_syntax.h"

namespace temper {
namespace {

using grammar::Grammar;
using grammar::kEnd;
using grammar::kNever;
using grammar::Node;
using grammar::SchemaBudget;

Node arguments(Grammar& grammar, const ReplyDemands& demands, const ReplyDemands::Function& function,
               SchemaBudget& budget) {
  static const Json kNoParameters = {{"properties", Json::object()}};
  const grammar::Tags* tags = demands.format->tags ? &*demands.format->tags : nullptr;
  const size_t before = grammar.size();
  try {
    return grammar::arguments_rule(grammar, function.parameters ? *function.parameters : kNoParameters, tags, budget);
  } catch (const Error& error) {
    const std::string cause =
        fmt::format("the parameters of {} cannot be enforced: {}", quote(function.name), error.what());
    if (function.strict || demands.must_call) throw Error(cause);
    log_warning("{}; any arguments are allowed", cause);
    budget.left -= static_cast<int64_t>(grammar.size() - before);
    grammar.cut(before);
    SchemaBudget fresh;
    return grammar::arguments_rule(grammar, true, tags, fresh);
  }
}

// Some of JSON's punctuation and keys, with `space` wherever a writer might put it.
Node spaced(Grammar& grammar, std::string_view text, Node space, Node next) {
  for (size_t i = text.size(); i-- > 0;) {
    if (text[i] == ' ') continue;
    if (text[i] == '{' || text[i] == ':' || text[i] == ',') next = grammar.call(space, next);
    next = grammar.literal(text.substr(i, 1), next);
    if (text[i] == '}') next = grammar.call(space, next);
  }
  return next;
}

// From after the marker.
Node calls(Grammar& grammar, const ReplyDemands& demands, SchemaBudget& budget) {
  const ToolFormat& format = *demands.format;
  // A format with no marker is plain JSON, which is a call however it is spaced.
  const bool is_json = format.marker.empty();
  const Node space = is_json ? grammar::space_rule(grammar) : kNever;
  const auto spelling = [&](std::string_view text, Node next) {
    return is_json ? spaced(grammar, text, space, next) : grammar.literal(text, next);
  };

  const Node call = grammar.declare();
  Node after = grammar.literal(format.close, kEnd);
  if (demands.parallel && !format.between.empty()) after = grammar.either(after, grammar.literal(format.between, call));
  after = spelling(format.after_arguments, after);

  Node any = kNever;
  for (const ReplyDemands::Function& function : demands.functions) {
    const Node rest = spelling(format.after_name, grammar.call(arguments(grammar, demands, function, budget), after));
    any = grammar.either(any, grammar.literal(function.name, rest));
  }
  grammar.define(call, any);
  Node entry = kNever;
  for (const std::string_view opening : format.openings) entry = grammar.either(entry, spelling(opening, call));
  return entry;
}

// Any text, except that what starts like a call must be one.
Node text_or_calls(Grammar& grammar, const ReplyDemands& demands, Node called, Node space) {
  if (!demands.format->marker.empty()) return grammar.until(demands.format->marker, called, kEnd);
  std::vector<std::string> heads;
  for (const ReplyDemands::Function& function : demands.functions) {
    for (std::string& head : demands.format->heads(function.name)) heads.push_back(std::move(head));
  }
  return grammar.either(grammar.call(space, called), grammar.unless({heads.begin(), heads.end()}, kWhiteSpace));
}

Node content(Grammar& grammar, const Json& schema, SchemaBudget& budget) {
  try {
    return grammar::value_rule(grammar, schema, budget);
  } catch (const Error& error) {
    fail("the JSON schema cannot be enforced: {}", error.what());
  }
}

}  // namespace

std::shared_ptr<const Grammar> reply_grammar(const ReplyDemands& demands) {
  if (!demands.schema && demands.functions.empty()) return nullptr;
  const auto result = std::make_shared<Grammar>();
  Grammar& grammar = *result;
  const Node space = grammar.repeat(grammar.character({{'\n', '\n'}, {' ', ' '}}, kEnd), 0, 2, kEnd);
  SchemaBudget budget;
  const Node called = demands.functions.empty() ? kNever : calls(grammar, demands, budget);

  Node answer = kNever;
  if (demands.must_call || demands.schema) {
    if (called != kNever) answer = grammar.literal(demands.format->marker, called);
    const Node value = demands.schema ? content(grammar, *demands.schema, budget) : kNever;
    answer = grammar.call(space, demands.must_call ? answer : grammar.either(answer, value));
  } else {
    answer = text_or_calls(grammar, demands, called, space);
  }

  if (demands.reasoning != ReplyShape::Reasoning::Ignored) {
    const Node reasoned = grammar.until(kThinkClose, answer);
    answer = demands.reasoning == ReplyShape::Reasoning::Opened
                 ? reasoned
                 : grammar.either(answer, grammar.call(space, grammar.literal(kThinkOpen, reasoned)));
  }
  require(grammar.finish(answer), "the JSON schema cannot be enforced: no value meets it");
  return result;
}

}  // namespace temper
