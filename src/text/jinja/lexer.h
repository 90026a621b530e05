#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace temper::jinja {

struct Lexeme {
  enum class Kind : uint8_t { Data, OpenOutput, OpenBlock, Close, Name, String, Integer, Float, Symbol, End };

  Kind kind;
  std::string_view text;  // A view of the source. A string keeps its quotes and escapes.
};

// Line ends become "\n" and a final one is dropped, as Jinja does first. So is a byte-order mark.
std::string normalize_source(std::string_view source);

// White space is trimmed as with trim_blocks and lstrip_blocks. The last lexeme is End.
std::vector<Lexeme> lex(std::string_view source);

// The value of a string literal.
std::string unescape(std::string_view literal);

// The line of `source` on which `part`, a view of it, begins.
int line_of(std::string_view source, std::string_view part);

}  // namespace temper::jinja
