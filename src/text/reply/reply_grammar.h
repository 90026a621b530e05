#pragma once

#include <memory>
#include <string>
#include <vector>

#include "files/json.h"
#include "text/grammar/grammar.h"
#include "text/reply/reply_parser.h"

namespace temper {

// What a reply must be. Reasoning that comes first is free.
struct ReplyDemands {
  struct Function {
    std::string name;
    const Json* parameters = nullptr;  // A schema.
    bool strict = false;  // A schema that cannot be enforced is an error, even for a call that is optional.
  };

  ReplyShape::Reasoning reasoning = ReplyShape::Reasoning::Ignored;
  const Json* schema = nullptr;  // Of the content.
  const ToolFormat* format = nullptr;
  std::vector<Function> functions;  // Those that may be called.
  bool must_call = false;
  bool parallel = true;
};

// Null if any text will do. Throws for a schema that cannot be enforced or met.
std::shared_ptr<const grammar::Grammar> reply_grammar(const ReplyDemands& demands);

}  // namespace temper
