#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "files/file_io.h"
#include "files/saved_text.h"
#include "text/unicode.h"

namespace temper::jinja {
namespace {

using enum Lexeme::Kind;

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kNowhere = std::string_view::npos;

bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_byte(char c) {
  return is_ascii_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80) != 0;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_char(text).code)) text.remove_prefix(first_char(text).size);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_char(text).code)) text.remove_suffix(last_char(text).size);
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() {
    for (size_t tag = 0; (tag = find_tag()) != kNowhere;) {
      const std::string_view opening = data_before_tag(tag);
      if (opening[1] == '#') {
        skip_comment();
      } else if (const size_t size = opening[1] == '%' ? bare_block_size(rest_, "raw") : 0; size > 0) {
        lex_raw(size);
      } else {
        lex_tag(opening);
      }
    }
    if (!rest_.empty()) emit(Data, rest_.size());
    emit(End, 0);
    return std::move(lexemes_);
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const { fail("line {}: {}", line_of(source_, rest_), reason); }
  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  void emit(Lexeme::Kind kind, size_t size) {
    lexemes_.push_back({kind, rest_.substr(0, size)});
    rest_.remove_prefix(size);
  }

  size_t find_tag() const {
    size_t at = rest_.find('{');
    while (at != kNowhere && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#')
      at = rest_.find('{', at + 1);
    return at;
  }

  // Emits the data before the tag at `tag`, and returns the tag's opening, which it moves past.
  std::string_view data_before_tag(size_t tag) {
    const char sign = peek(tag + 2);
    std::string_view data = rest_.substr(0, tag);
    if (sign == '-') {
      data = without_trailing_space(data);
    } else if (sign != '+' && peek(tag + 1) != '{') {
      const size_t line_start = data.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || data.data() == source_.data() || data.data()[-1] == '\n';
      if (starts_line && without_leading_space(data.substr(line_start)).empty()) data = data.substr(0, line_start);
    }
    if (!data.empty()) lexemes_.push_back({Data, data});
    const std::string_view opening = rest_.substr(tag, sign == '-' || sign == '+' ? 3 : 2);
    rest_.remove_prefix(tag + opening.size());
    return opening;
  }

  // `sign` is the byte before the closing that was just passed.
  void trim_after_tag(char sign, bool is_block) {
    if (sign == '-') rest_ = without_leading_space(rest_);
    if (sign != '+' && is_block && peek(0) == '\n') rest_.remove_prefix(1);
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) refuse("a comment is never closed");
    const char sign = end > 0 ? rest_[end - 1] : '\0';
    rest_.remove_prefix(end + 2);
    trim_after_tag(sign, true);
  }

  // The size of " name %}" at the start of `text`, or 0.
  static size_t bare_block_size(std::string_view text, std::string_view name) {
    std::string_view rest = without_leading_space(text);
    if (!rest.starts_with(name)) return 0;
    rest = without_leading_space(rest.substr(name.size()));
    if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
    return rest.starts_with("%}") ? text.size() - rest.size() + 2 : 0;
  }

  void pass_bare_block(size_t size, bool trim_newline) {
    const char sign = rest_[size - 3];
    rest_.remove_prefix(size);
    trim_after_tag(sign, trim_newline);
  }

  void lex_raw(size_t opening_size) {
    pass_bare_block(opening_size, false);
    for (size_t tag = rest_.find("{%"); tag != kNowhere; tag = rest_.find("{%", tag + 2)) {
      const size_t inside = tag + (peek(tag + 2) == '-' || peek(tag + 2) == '+' ? 3 : 2);
      if (const size_t size = bare_block_size(rest_.substr(inside), "endraw"); size > 0) {
        data_before_tag(tag);
        return pass_bare_block(size, true);
      }
    }
    refuse("'raw' is never closed");
  }

  void lex_tag(std::string_view opening) {
    const bool is_block = opening[1] == '%';
    const std::string_view closing = is_block ? "%}" : "}}";
    lexemes_.push_back({is_block ? OpenBlock : OpenOutput, opening});
    for (int open_braces = 0;;) {
      rest_ = without_leading_space(rest_);
      if (rest_.empty()) {
        rest_ = opening;
        refuse(fmt::format("{} is never closed", quote(opening)));
      }
      const char first = rest_[0];
      const size_t sign_size = first == '-' || (first == '+' && is_block) ? 1 : 0;
      if (open_braces == 0 && rest_.substr(sign_size).starts_with(closing)) {
        emit(Close, sign_size + 2);
        return trim_after_tag(first, is_block);
      }
      open_braces += static_cast<int>(first == '{') - static_cast<int>(first == '}');
      lex_item();
    }
  }

  void lex_item() {
    const char first = rest_[0];
    if (is_ascii_digit(first)) return lex_number();
    size_t size = 1;
    if (first == '\'' || first == '"') {
      while (size < rest_.size() && rest_[size] != first) size += rest_[size] == '\\' ? 2 : 1;
      if (size >= rest_.size()) refuse("a string is never closed");
      return emit(String, size + 1);
    }
    if (is_name_byte(first)) {
      while (is_name_byte(peek(size))) ++size;
      if (size > kMaxNameBytes) refuse(fmt::format("a name is longer than the limit of {} bytes", kMaxNameBytes));
      return emit(Name, size);
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(Symbol, 2);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(first) == kNowhere)
      refuse(fmt::format("unexpected {}", quote(rest_.substr(0, 1))));
    emit(Symbol, 1);
  }

  void lex_number() {
    const auto end_of_digits = [&](size_t at) {
      while (is_ascii_digit(peek(at)) || (peek(at) == '_' && is_ascii_digit(peek(at + 1)))) ++at;
      return at;
    };
    const size_t whole = end_of_digits(0);
    if (rest_.data()[-1] == '.') return emit(Integer, whole);  // An index, as in "rows.0.1".
    size_t size = peek(whole) == '.' && is_ascii_digit(peek(whole + 1)) ? end_of_digits(whole + 1) : whole;
    const size_t exponent = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
    if ((peek(size) | 0x20) == 'e' && is_ascii_digit(peek(exponent))) size = end_of_digits(exponent);
    emit(size == whole ? Integer : Float, size);
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Lexeme> lexemes_;
};

// Appends what the escape after a backslash stands for, and returns its size.
size_t append_escape(std::string_view escape, std::string& value) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kBytes = "\a\b\f\n\r\t\v\\'\"";
  const char letter = escape[0];
  if (letter == '\n') return 1;
  if (const size_t simple = kLetters.find(letter); simple != kNowhere) {
    value += kBytes[simple];
    return 1;
  }
  const bool octal = letter >= '0' && letter <= '7';
  const size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (!octal && hex_digits == 0) {
    value += '\\';
    return 0;
  }
  const std::string_view digits = octal ? escape.substr(0, 3) : escape.substr(1, hex_digits);
  uint32_t code = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
  const size_t size = end - escape.data();
  require(octal || size == 1 + hex_digits, "the escape \\{} needs {} hexadecimal digits", letter, hex_digits);
  value += to_utf8(code);
  return size;
}

}  // namespace

std::string normalize_source(std::string_view source) {
  source = as_utf8(source, "the chat template");
  std::string normal;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) normal += source[at] == '\r' ? '\n' : source[at];
  }
  if (normal.ends_with('\n')) normal.pop_back();
  return normal;
}

std::vector<Lexeme> lex(std::string_view source) { return Lexer(source).run(); }

std::string unescape(std::string_view literal) {
  const std::string_view inside = literal.substr(1, literal.size() - 2);
  std::string value;
  for (size_t at = 0; at < inside.size(); ++at) {
    if (inside[at] == '\\') {
      at += append_escape(inside.substr(at + 1), value);
    } else {
      value += inside[at];
    }
  }
  return value;
}

int line_of(std::string_view source, std::string_view part) {
  const size_t offset = part.data() - source.data();
  return 1 + static_cast<int>(std::ranges::count(source.substr(0, offset), '\n'));
}

}  // namespace temper::jinja
