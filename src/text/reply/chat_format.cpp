#include "text/reply/chat_format.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "files/file_io.h"
#include "files/json_fields.h"
#include "text/jinja/builtins.h"
#include "text/messages.h"
#include "text/reply/reply_grammar.h"

namespace temper {
namespace {

using Function = ReplyDemands::Function;
using Reasoning = ReplyShape::Reasoning;

constexpr size_t kMaxTools = 512;
constexpr size_t kMaxNameBytes = 256;

// Empty if the template refuses.
std::string try_render(const ChatTemplate& chat, std::string_view messages) {
  Json request = parse_json(R"({"tools": [{"type": "function", "function": {"name": "probe", "description": "Listed.",
      "parameters": {"type": "object", "properties": {"x": {"type": "string", "description": "X."}}}}}]})",
                            "the probe");
  request["messages"] = parse_json(messages, "the probe");
  try {
    return chat.render(request).str();
  } catch (const Error&) {
    return "";
  }
}

std::string without_white_space(std::string text) {
  std::erase_if(text, [](char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; });
  return text;
}

const ToolFormat* find_format(const ChatTemplate& chat) {
  const std::string text = without_white_space(try_render(chat, R"([{"role": "user", "content": "Hi."},
      {"role": "assistant", "tool_calls": [{"id": "call00001", "type": "function",
                                            "function": {"name": "probe", "arguments": "{\"x\": \"y\"}"}}]},
      {"role": "tool", "tool_call_id": "call00001", "content": "Done."}])"));
  for (const ToolFormat& format : tool_formats()) {
    const std::string head = format.heads("probe").front() + (format.tags ? "" : R"({"x")");
    if (text.find(without_white_space(head)) != std::string::npos) return &format;
  }
  return nullptr;
}

const Json* requested_schema(const Json& request) {
  static const Json kAnyObject = {{"type", "object"}};
  const Fields fields(request);
  const Fields format = fields.object("response_format");
  const std::string type = format.string("type", "text");
  require(type == "text" || type == "json_object" || type == "json_schema",
          "the type of 'response_format' is {}; it must be text, json_object or json_schema", quote(type));
  if (type == "text") return fields.find("json_schema");
  const Json* schema = format.object("json_schema").find("schema");
  if (!schema) schema = format.find("schema");
  require(schema || type == "json_object", "'response_format' has no schema");
  return schema ? schema : &kAnyObject;
}

std::vector<Function> offered_functions(const Fields& request) {
  std::vector<Function> functions;
  for (const Fields& tool : request.objects("tools")) {
    require(tool.string("type", "function") == "function", "only tools of the type 'function' are supported");
    const Fields function = tool.object("function");
    const std::string name = function.string("name");
    const auto is_odd = [](unsigned char byte) {
      return byte <= ' ' || std::string_view("\"\\<>").find(byte) != std::string_view::npos;
    };
    require(!name.empty() && name.size() <= kMaxNameBytes && std::ranges::none_of(name, is_odd),
            "{} cannot be the name of a function", quote(name));
    require(functions.size() < kMaxTools, "there are more than {} tools", kMaxTools);
    functions.push_back({name, function.find("parameters"), function.boolean("strict", false)});
  }
  return functions;
}

// Narrows the functions to those that "tool_choice" allows.
void apply_choice(const Fields& request, ReplyDemands& demands) {
  const Json* choice = request.find("tool_choice");
  if (choice && choice->is_object()) {
    const std::string name = request.object("tool_choice").object("function").string("name");
    std::erase_if(demands.functions, [&](const Function& function) { return function.name != name; });
    require(!demands.functions.empty(), "'tool_choice' names {}, which is not among the tools", quote(name));
    demands.must_call = true;
    demands.parallel = false;
    return;
  }
  const std::string mode = request.string("tool_choice", "auto");
  require(mode == "auto" || mode == "none" || mode == "required",
          "'tool_choice' is {}; it must be auto, none, required or a function", quote(mode));
  require(mode != "required" || !demands.functions.empty(), "'tool_choice' is 'required', but there are no tools");
  if (mode == "none") demands.functions.clear();
  demands.must_call = mode == "required";
  demands.parallel = request.boolean("parallel_tool_calls", true);
}

std::string written_call(const ToolFormat& format, std::string_view name, std::string_view arguments) {
  return fmt::format("{}{}{}{}", format.heads(name).front(), arguments, format.after_arguments, format.close);
}

std::string text_of(const Fields& message) {
  const Json* content = message.find("content");
  if (!content || !content->is_array()) return message.string("content", "");
  return std::string(flatten_content(jinja::from_json(*content, /*untrusted=*/true)).view());
}

// In `transformers`, the result of a tool can be any value.
std::string result_of(const Fields& message) {
  const Json* content = message.find("content");
  const bool is_text =
      !content || content->is_string() || is_list_of_parts(jinja::from_json(*content, /*untrusted=*/true));
  return is_text ? text_of(message) : content->dump();
}

// For a template that knows only text: calls become the assistant's words, and results the user's.
void spell_out_calls(const ToolFormat& format, Json& messages) {
  for (Json& message : messages) {
    if (!message.is_object()) continue;
    const Fields fields(message, "messages[]");
    if (fields.string("role", "") == "tool") {
      message = {{"role", "user"}, {"content", "<tool_response>\n" + result_of(fields) + "\n</tool_response>"}};
    } else if (fields.find("tool_calls")) {
      std::string text = text_of(fields);
      for (const Fields& call : fields.objects("tool_calls")) {
        const Fields function = call.object("function");
        const Json arguments = function.find("arguments") ? *function.find("arguments") : Json::object();
        text += text.empty() ? "" : "\n";
        text += written_call(format, function.string("name"),
                             arguments.is_string() ? arguments.get<std::string>() : arguments.dump());
      }
      message.erase("tool_calls");
      message["content"] = text;
    }
  }
}

void describe_tools(const ToolFormat& format, const Json& tools, Json& messages) {
  std::string text = "You can call these functions, whose parameters are given as JSON schemas:\n\n";
  for (const Json& tool : tools) text += tool["function"].dump() + "\n";
  const std::string arguments =
      format.tags ? fmt::format("{}PARAMETER{}VALUE{}", format.tags->open, format.tags->name_close, format.tags->close)
                  : R"({"PARAMETER": VALUE})";
  text += "\nTo call one, write exactly this form:\n" + written_call(format, "NAME", arguments);
  const Fields first(messages.front(), "messages[0]");
  if (const std::string role = first.string("role", ""); role == "system" || role == "developer") {
    messages.front()["content"] = text_of(first) + "\n\n" + text;
  } else {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", text}});
  }
}

// Removes a last message that is the start of the reply, and returns its text.
std::string take_prefill(Json& request) {
  Json& messages = request["messages"];
  const Fields fields(request);
  if (messages.size() < 2 || !messages.back().is_object()) return "";
  if (fields.find("add_generation_prompt") && !fields.boolean("continue_final_message", false)) return "";
  const Fields last(messages.back(), "messages[]");
  if (last.string("role", "") != "assistant" || !last.objects("tool_calls").empty()) return "";
  std::string text = text_of(last);
  messages.erase(messages.size() - 1);
  request.erase("add_generation_prompt");
  return text;
}

bool ends_with_marker(const Text& prompt, std::string_view marker) {
  const size_t end = prompt.str().find_last_not_of(kWhiteSpace) + 1;
  return std::string_view(prompt.str()).substr(0, end).ends_with(marker) &&
         !prompt.any_untrusted(end - marker.size(), end);
}

}  // namespace

ChatFormat::ChatFormat(ChatTemplate chat) : chat_(std::move(chat)), format_(find_format(chat_)) {
  writes_calls_ = format_ != nullptr;
  lists_tools_ = writes_calls_ &&
                 try_render(chat_, R"([{"role": "user", "content": "Hi."}])").find("Listed.") != std::string::npos;
  reasons_ =
      chat_.source().find(kThinkOpen) != std::string::npos || chat_.source().find(kThinkClose) != std::string::npos;
  if (!format_) format_ = &tool_formats().front();
}

ChatTurn ChatFormat::prepare(Json request) const {
  const Fields given(request);
  const bool parse_reasoning = given.string("reasoning_format", "auto") != "none";
  const Json* messages = given.find("messages");
  require(messages && messages->is_array() && !messages->empty(), "'messages' must be a list, and not empty");
  const std::string prefill = take_prefill(request);
  ReplyDemands demands{.schema = requested_schema(request), .format = format_, .functions = offered_functions(given)};
  apply_choice(given, demands);
  require(prefill.empty() || !(demands.schema || demands.must_call),
          "a reply that is to be continued cannot be held to a schema or a 'tool_choice'");

  Json shown = Json::object();  // The demands point into the request, which must not change any more.
  for (const char* name : {"messages", "documents", "chat_template_kwargs", "add_generation_prompt"}) {
    if (given.find(name)) shown[name] = std::move(request[name]);
  }
  if (!demands.functions.empty()) shown["tools"] = request["tools"];
  ChatTurn turn{.prompt = render(shown)};

  const bool opened = ends_with_marker(turn.prompt, kThinkOpen);
  const bool closed = ends_with_marker(turn.prompt, kThinkClose);
  if (opened && !prefill.empty()) turn.prompt.append(fmt::format("\n{}\n\n", kThinkClose));
  turn.prompt.append(prefill, /*untrusted=*/true);
  if (prefill.empty() && reasons_ && !closed) demands.reasoning = opened ? Reasoning::Opened : Reasoning::Optional;
  turn.grammar = reply_grammar(demands);

  ReplyShape shape{.format = demands.functions.empty() ? nullptr : format_};
  if (parse_reasoning && prefill.empty()) shape.reasoning = opened ? Reasoning::Opened : Reasoning::Optional;
  grammar::SchemaBudget budget;
  for (const Function& function : demands.functions) {
    shape.functions.push_back({function.name});
    if (format_->tags && function.parameters)
      shape.functions.back().parameters = grammar::property_types(*function.parameters, budget);
  }
  turn.shape = std::make_shared<const ReplyShape>(std::move(shape));
  return turn;
}

Text ChatFormat::render(Json& request) const {
  if (!writes_calls_) spell_out_calls(*format_, request["messages"]);
  if (!lists_tools_ && request.contains("tools")) {
    describe_tools(*format_, request["tools"], request["messages"]);
    request.erase("tools");
  }
  return chat_.render(request);
}

std::vector<Token> ChatFormat::markers(const Tokenizer& tokenizer) const {
  std::string texts = fmt::format("{}{}{}{}", kThinkOpen, kThinkClose, format_->after_arguments, format_->close);
  for (const std::string& head : format_->heads("")) texts += head;
  std::vector<Token> tokens;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const bool is_marker = tokenizer.type(token) == TokenType::Control && tokenizer.piece(token).starts_with('<');
    if (is_marker && texts.find(tokenizer.piece(token)) != std::string::npos) tokens.push_back(token);
  }
  return tokens;
}

std::shared_ptr<const grammar::Grammar> requested_grammar(const Json& request) {
  return reply_grammar({.schema = requested_schema(request)});
}

}  // namespace temper
