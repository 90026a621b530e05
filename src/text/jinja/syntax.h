#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace temper::jinja {

// All the views in the tree are of the template's source.
struct Expression {
  enum class Kind : uint8_t {
    Literal,
    Name,
    MakeList,
    MakeTuple,
    MakeDict,   // Keys and values in turn.
    Attribute,  // operands[0].name
    Item,       // operands[0][operands[1]]
    Slice,      // The sequence, start, stop and step.
    Call,       // The function, then arguments.
    Filter,     // The input, then arguments.
    Test,       // Likewise.
    Keyword,    // The argument name=operands[0].
    Captured,   // The text that a block gives to its filters.
    Not,
    Sign,
    And,
    Or,
    Binary,       // Arithmetic and "~".
    Comparison,   // The first operand, then a Keyword for each link of the chain, named for its operator.
    Conditional,  // The value, the condition, and perhaps the alternative.
  };

  Kind kind = Kind::Literal;
  std::string_view name;  // Or the operator.
  std::vector<Expression> operands;
  Value literal;
  std::string_view source;
  int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    Data,
    Output,    // expressions: the value.
    If,        // A block for each condition, and perhaps one more.
    For,       // expressions: the target, the sequence, perhaps a condition. blocks: the body, perhaps an else.
    Set,       // expressions: the target and the value, which filters the block if there is one.
    Filtered,  // expressions: the filters of the block.
    Scope,     // `with` and `generation`. expressions: targets and values in turn.
    Macro,     // expressions: each parameter, a Name or a Keyword with its default.
    Break,
    Continue,
  };

  Kind kind = Kind::Data;
  std::string_view text;  // The data, the macro's name, or else the place in the source.
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

// `source` must have been through normalize_source(). An error starts with its line.
Block parse(std::string_view source);

}  // namespace temper::jinja
