#pragma once

#include <memory>
#include <vector>

#include "text/chat.h"
#include "text/grammar/grammar.h"
#include "text/reply/reply_parser.h"
#include "text/tokenizer.h"

namespace temper {

// A chat request, ready to run.
struct ChatTurn {
  Text prompt;
  std::shared_ptr<const ReplyShape> shape;
  std::shared_ptr<const grammar::Grammar> grammar;  // Null if any reply will do.
};

// A chat template, and what it shows of how its model calls tools and reasons. Where the template leaves tools out, the
// model is told of them in the system message. Safe to share between threads.
class ChatFormat {
 public:
  explicit ChatFormat(ChatTemplate chat);

  // `request` is the body of an OpenAI chat request. Throws an Error if it is bad, or if the template refuses it.
  ChatTurn prepare(Json request) const;

  // The control tokens that are part of the text of a reply.
  std::vector<Token> markers(const Tokenizer& tokenizer) const;
  const ToolFormat& tool_format() const { return *format_; }
  const std::string& source() const { return chat_.source(); }

 private:
  Text render(Json& request) const;

  ChatTemplate chat_;
  const ToolFormat* format_ = nullptr;
  bool writes_calls_ = false;
  bool lists_tools_ = false;
  bool reasons_ = false;
};

// The grammar that "response_format" or "json_schema" asks of a reply with no reasoning and no tools, or null.
std::shared_ptr<const grammar::Grammar> requested_grammar(const Json& request);

}  // namespace temper
