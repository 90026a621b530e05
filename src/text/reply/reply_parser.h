#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/tool_format.h"

namespace temper {

// What a reply may hold besides plain text.
struct ReplyShape {
  enum class Reasoning { Ignored, Optional, Opened };  // Opened: the prompt ends inside it.

  struct Function {
    std::string name;
    std::map<std::string, grammar::Types, std::less<>> parameters;  // Tags do not say which values are strings.
  };

  Reasoning reasoning = Reasoning::Ignored;
  const ToolFormat* format = nullptr;  // None for no calls.
  std::vector<Function> functions;
};

struct ReplyPart {
  enum class Kind {
    Reasoning,
    Content,
    Call,       // The text is the function's name.
    Arguments,  // More of the latest call's, as JSON.
  };
  Kind kind;
  std::string text;

  bool operator==(const ReplyPart&) const = default;
};

// Appends a part, or joins it to the last if both are text of one kind.
void append_part(std::vector<ReplyPart>& parts, ReplyPart::Kind kind, std::string_view text);

// Splits a reply into reasoning, content and tool calls as it is written. It takes nothing back, and its parts add up
// to the same however the text is cut. What only looks like the start of a call is content.
class ReplyParser {
 public:
  explicit ReplyParser(std::shared_ptr<const ReplyShape> shape);

  std::vector<ReplyPart> push(std::string_view text);
  std::vector<ReplyPart> finish();

 private:
  enum class State { Start, Reasoning, Answer, Content, Head, Object, Tag, TagValue, Tail, Close };

  // Each takes what it can of the held text, and returns whether the state has changed.
  bool advance();
  bool read_start();
  bool read_reasoning();
  bool read_content();
  bool read_head();
  bool read_object();
  bool read_tag();
  bool read_tag_value();
  bool expect(std::string_view pattern, State next);

  bool enter(State state);
  void skip_space();
  void emit(ReplyPart::Kind kind, size_t bytes);
  size_t decided_before(std::string_view marker) const;

  std::shared_ptr<const ReplyShape> shape_;
  State state_;
  std::string held_;
  std::vector<ReplyPart> parts_;
  bool drop_space_ = false;  // Until something else comes.

  const ReplyShape::Function* function_ = nullptr;  // Of the latest call.
  bool in_calls_ = false;
  int depth_ = 0;  // Within JSON arguments.
  bool in_string_ = false;
  bool escaped_ = false;
  int tags_read_ = 0;
  grammar::Types value_types_ = 0;
};

}  // namespace temper
