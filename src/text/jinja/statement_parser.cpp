#include <algorithm>

#include "core/error.h"
#include "files/file_io.h"
#include "text/jinja/expression_parser.h"

namespace temper::jinja {
namespace {

using Kind = Statement::Kind;

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : source_(source), in_(source) {}

  Block run() {
    try {
      return block({});
    } catch (const Error& error) {
      fail("line {}: {}", line_of(source_, in_.peek().text), error.what());
    }
  }

 private:
  void close() { in_.expect(Lexeme::Kind::Close, "the end of the tag"); }

  // Parses up to one of the tags `ends`, and stops before its name. With none, parses to the end of the template.
  Block block(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    Block statements;
    while (in_.peek().kind != Lexeme::Kind::End) {
      const Lexeme& opening = in_.next();
      if (std::ranges::any_of(ends, [&](auto end) { return opening.kind == Lexeme::Kind::OpenBlock && in_.at(end); })) {
        return statements;
      }
      Statement& statement = statements.emplace_back(Statement{.text = opening.text});
      if (opening.kind == Lexeme::Kind::Data) continue;
      if (opening.kind == Lexeme::Kind::OpenOutput) {
        statement.kind = Kind::Output;
        statement.expressions.push_back(in_.tuple());
      } else {
        tag(statement);
      }
      close();
    }
    if (ends.size() > 0) in_.unexpected(quote(*std::rbegin(ends)));
    return statements;
  }

  void body(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    close();
    statement.blocks.push_back(block(ends));
  }

  void last_body(Statement& statement, std::string_view end) {
    body(statement, {end});
    in_.expect(end);
  }

  // Leaves the closing of the statement's last tag.
  void tag(Statement& statement) {
    if (in_.accept("if")) return if_tag(statement);
    if (in_.accept("for")) return for_tag(statement);
    if (in_.accept("set")) return set_tag(statement);
    if (in_.accept("macro")) return macro_tag(statement);
    if (in_.accept("with")) return with_tag(statement);
    if (in_.accept("filter")) {
      statement.kind = Kind::Filtered;
      statement.expressions.push_back(filters(in_.filter(captured())));
      return last_body(statement, "endfilter");
    }
    if (in_.accept("generation")) {
      statement.kind = Kind::Scope;
      return last_body(statement, "endgeneration");
    }
    const std::string_view name = in_.expect(Lexeme::Kind::Name, "the name of a tag");
    if (name != "break" && name != "continue") fail("the tag {} is unknown or out of place", quote(name));
    require(in_loop_, "'{}' is outside a loop", name);
    statement.kind = name == "break" ? Kind::Break : Kind::Continue;
  }

  void if_tag(Statement& statement) {
    statement.kind = Kind::If;
    do {
      statement.expressions.push_back(in_.tuple());
      body(statement, {"elif", "else", "endif"});
    } while (in_.accept("elif"));
    if (in_.accept("else")) body(statement, {"endif"});
    in_.expect("endif");
  }

  void for_tag(Statement& statement) {
    statement.kind = Kind::For;
    statement.expressions.push_back(in_.target());
    in_.expect("in");
    statement.expressions.push_back(in_.tuple(false));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    require(!in_.at("recursive"), "recursive loops are not supported");
    const bool outer = std::exchange(in_loop_, true);
    body(statement, {"else", "endfor"});
    in_loop_ = outer;
    if (in_.accept("else")) body(statement, {"endfor"});
    in_.expect("endfor");
  }

  void set_tag(Statement& statement) {
    statement.kind = Kind::Set;
    statement.expressions.push_back(in_.target());
    if (in_.accept("=")) return statement.expressions.push_back(in_.tuple());
    statement.expressions.push_back(filters(captured()));
    last_body(statement, "endset");
  }

  void with_tag(Statement& statement) {
    statement.kind = Kind::Scope;
    while (in_.peek().kind != Lexeme::Kind::Close) {
      if (!statement.expressions.empty()) in_.expect(",");
      statement.expressions.push_back(in_.target());
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    last_body(statement, "endwith");
  }

  void macro_tag(Statement& statement) {
    statement.kind = Kind::Macro;
    statement.text = in_.expect(Lexeme::Kind::Name, "the macro's name");
    in_.expect("(");
    in_.arguments(statement.expressions);
    for (const Expression& parameter : statement.expressions) {
      if (parameter.kind == Expression::Kind::Name || parameter.kind == Expression::Kind::Keyword) continue;
      fail("{} is not the name of a parameter", quote(parameter.source));
    }
    const bool outer = std::exchange(in_loop_, false);
    last_body(statement, "endmacro");
    in_loop_ = outer;
  }

  Expression captured() const { return {.kind = Expression::Kind::Captured, .source = in_.peek().text}; }

  Expression filters(Expression input) {
    while (in_.accept("|")) input = in_.filter(std::move(input));
    return input;
  }

  std::string_view source_;
  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) { return StatementParser(source).run(); }

}  // namespace temper::jinja
