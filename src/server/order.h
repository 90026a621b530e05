#pragma once

// Reading the body of a request for completions. Each function throws an Error for a bad body.

#include <memory>
#include <vector>

#include "server/service.h"

namespace temper::server {

constexpr int kMaxChoices = 128;  // Of one request: its prompts times n.

enum class Api { Chat, Text };

// How the client wants its answer.
struct AnswerStyle {
  Api api = Api::Chat;
  bool stream = false;
  bool include_usage = false;
  bool timings_per_token = false;
  bool logprobs = false;
  std::shared_ptr<const ReplyShape> shape;
};

// All that a request asks for.
struct Order {
  std::vector<std::vector<Token>> prompts;
  Request settings;  // For each of them.
  std::shared_ptr<const grammar::Grammar> grammar;
  AnswerStyle style;

  int64_t choices() const { return std::ssize(prompts) * settings.completions; }
};

// `adapters` are the scales for a request that gives none.
Order read_order(Api api, Json body, const Service& service, const AdapterScales& adapters);

ChatTurn read_chat(Json body, const Service& service);
// A list of {"id", "scale"}. An adapter that it leaves out has the scale 0.
AdapterScales read_adapter_scales(const Json& list, const Service& service);
// A text, or a list of tokens and texts. Special tokens are added only around the first part, if it is a text.
std::vector<Token> read_tokens(const Json& value, const Service& service, EncodeOptions options);

}  // namespace temper::server
