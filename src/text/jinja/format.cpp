// Python's two ways of formatting a string, without widths and precisions.

#include "files/file_io.h"
#include "text/jinja/builtins.h"

namespace temper::jinja {

Value format_braces(const Value& format, const Arguments& arguments) {
  const std::string_view text = format.view();
  spend_scanning(text.size());
  String out;
  size_t done = 0;
  size_t next_position = 0;
  for (size_t at = 0; (at = text.find_first_of("{}", done)) != std::string_view::npos;) {
    const bool doubled = at + 1 < text.size() && text[at + 1] == text[at];
    out.append(format.string(), done, doubled ? at + 1 : at);
    const size_t end = doubled ? at + 1 : text.find('}', at);
    require(doubled || (text[at] == '{' && end != std::string_view::npos), "a brace in a format has no partner");
    done = end + 1;
    if (doubled) continue;

    const std::string_view field = text.substr(at + 1, end - at - 1);
    if (field.find_first_of(":!.[") != std::string_view::npos)
      fail("the format field {} is not supported", quote(field));
    const Value number = parse_number(field);
    print(arguments.at(field.empty() ? next_position++ : number.is_integer() ? number.integer() : kByName, field), out);
  }
  out.append(format.string(), done, text.size());
  return out;
}

Value format_percent(const Value& format, const Value& values) {
  const std::string_view text = format.view();
  spend_scanning(text.size());
  const std::span<const Value> given = values.kind() == Value::Kind::Tuple ? values.list() : std::span(&values, 1);
  String out;
  size_t done = 0;
  size_t used = 0;
  for (size_t at = 0; (at = text.find('%', done)) != std::string_view::npos; done = at + 2) {
    const std::string_view field = text.substr(at, 2);
    out.append(format.string(), done, field == "%%" ? at + 1 : at);
    if (field == "%%") continue;
    require(used < given.size(), "a format has too few values");
    const Value& value = given[used++];
    if (field == "%s") {
      print(value, out);
    } else if (field == "%r") {
      print_repr(value, out);
    } else if (field == "%d" || field == "%i") {
      print(apply_filter("int", value.is_integer() ? value : value.number(), {}), out);
    } else {
      fail("the format field {} is not supported", quote(field));
    }
  }
  require(used == given.size(), "a format has too many values");
  out.append(format.string(), done, text.size());
  return out;
}

}  // namespace temper::jinja
