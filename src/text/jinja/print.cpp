// Values as Python's str(), repr() and json.dumps() write them.

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace temper::jinja {
namespace {

using Kind = Value::Kind;

// Copies `text`, with `escape(code)` in place of each character for which that is not empty.
template <class Escape>
void append_escaped(const Text& text, String& out, Escape escape) {
  spend_scanning(text.size());
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = first_char(std::string_view(text.str()).substr(at));
    if (const std::string escaped = escape(next.code); !escaped.empty()) {
      out.append(text, copied, at);
      out.append(escaped, text.any_untrusted(at, at + next.size));
      copied = at + next.size;
    }
    at += next.size;
  }
  out.append(text, copied, text.size());
}

// The escapes that Python and JSON share.
std::string common_escape(char32_t code, char quote_mark) {
  if (code == '\\' || code == static_cast<char32_t>(quote_mark)) return {'\\', static_cast<char>(code)};
  return code == '\n' ? "\\n" : code == '\r' ? "\\r" : code == '\t' ? "\\t" : "";
}

void print_string_repr(const Text& text, String& out) {
  const bool use_double = text.str().find('\'') != std::string::npos && text.str().find('"') == std::string::npos;
  const std::string_view mark = use_double ? "\"" : "'";
  out.append(mark);
  append_escaped(text, out, [&](uint32_t code) {
    std::string escaped = common_escape(code, mark[0]);
    if (!escaped.empty() || is_printable(code)) return escaped;
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  out.append(mark);
}

std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, String& out) : style_(style), out_(out) {
    if (!style.indent.is_none())
      indent_ = style.indent.is_string() ? style.indent : binary("*", Value::text(" "), style.indent);
    item_separator_ =
        style.separators.is_none() ? Value::text(indent_.is_undefined() ? ", " : ",") : item(style.separators, 0);
    key_separator_ = style.separators.is_none() ? Value::text(": ") : item(style.separators, 1);
  }

  void write(const Value& value) {
    if (value.is_string()) return write_string(value.string());
    if (value.is_none()) return out_.append("null");
    if (value.kind() == Kind::Bool) return out_.append(value.truthy() ? "true" : "false");
    if (value.is_number()) return write_number(value);
    if (value.is_list()) return write_all("[]", value.list(), [&](const Value& each) { write(each); });
    if (!value.is_dict()) value.refuse("something that JSON can hold");

    std::vector<const Dict::Member*> members;
    for (const Dict::Member& member : value.dict().members()) members.push_back(&member);
    if (style_.sort_keys) std::ranges::stable_sort(members, less, &Dict::Member::first);
    write_all("{}", members, [&](const Dict::Member* member) {
      write_string((member->first.is_string() ? member->first : to_json(member->first)).string());
      out_.append(key_separator_.string());
      write(member->second);
    });
  }

 private:
  void write_number(const Value& value) {
    if (std::isfinite(value.number())) return print(value, out_);
    out_.append(std::isnan(value.number()) ? "NaN" : value.number() > 0 ? "Infinity" : "-Infinity");
  }

  void write_string(const Text& text) {
    out_.append("\"");
    append_escaped(text, out_, [&](uint32_t code) -> std::string {
      if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
      std::string escaped = common_escape(code, '"');
      if (!escaped.empty() || (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii))) return escaped;
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    });
    out_.append("\"");
  }

  template <class Items, class WriteItem>
  void write_all(std::string_view brackets, const Items& items, WriteItem write_item) {
    out_.append(brackets.substr(0, 1));
    ++level_;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_.append(item_separator_.string());
      start_line();
      write_item(items[i]);
    }
    --level_;
    if (!items.empty()) start_line();
    out_.append(brackets.substr(1));
  }

  void start_line() {
    if (indent_.is_undefined()) return;
    out_.append("\n");
    for (int i = 0; i < level_; ++i) out_.append(indent_.string());
  }

  const JsonStyle& style_;
  String& out_;
  Value indent_;
  Value item_separator_;
  Value key_separator_;
  int level_ = 0;
};

}  // namespace

void print(const Value& value, String& out) {
  if (value.is_string()) return out.append(value.string());
  if (!value.is_undefined()) print_repr(value, out);
}

void print_repr(const Value& value, String& out) {
  if (value.is_string()) return print_string_repr(value.string(), out);
  if (value.is_undefined()) return out.append("Undefined");
  if (value.is_none()) return out.append("None");
  if (value.kind() == Kind::Bool) return out.append(value.truthy() ? "True" : "False");
  if (value.is_integer()) return out.append(std::to_string(value.integer()));
  if (value.is_number()) return out.append(float_repr(value.number()));

  std::string_view separator;
  if (value.is_list()) {
    const bool tuple = value.kind() == Kind::Tuple;
    out.append(tuple ? "(" : "[");
    for (const Value& each : value.list()) {
      out.append(std::exchange(separator, ", "));
      print_repr(each, out);
    }
    return out.append(!tuple ? "]" : value.list().size() == 1 ? ",)" : ")");
  }
  if (!value.is_dict()) return out.append(fmt::format("<{}>", value.type_name()));
  out.append("{");
  for (const auto& [key, member] : value.dict().members()) {
    out.append(std::exchange(separator, ", "));
    print_repr(key, out);
    out.append(": ");
    print_repr(member, out);
  }
  out.append("}");
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  String out;
  print(value, out);
  return out;
}

Value to_json(const Value& value, const JsonStyle& style) {
  String out;
  JsonWriter(style, out).write(value);
  return out;
}

Value escape_html(const Value& value) {
  if (value.kind() == Kind::Markup) return value;
  String out;
  append_escaped(to_string(value).string(), out, [](char32_t code) -> std::string {
    if (code == '"' || code == '\'') return code == '"' ? "&#34;" : "&#39;";
    return code == '&' ? "&amp;" : code == '<' ? "&lt;" : code == '>' ? "&gt;" : "";
  });
  return {std::move(out), Kind::Markup};
}

}  // namespace temper::jinja
