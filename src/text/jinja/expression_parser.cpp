#include "text/jinja/expression_parser.h"

#include <algorithm>

#include "core/error.h"
#include "files/file_io.h"
#include "text/jinja/builtins.h"

namespace temper::jinja {
namespace {

using Kind = Expression::Kind;

// An initializer list would copy the subtrees.
template <class... Operands>
std::vector<Expression> operands_of(Operands... operands) {
  std::vector<Expression> list;
  list.reserve(sizeof...(operands));
  (list.push_back(std::move(operands)), ...);
  return list;
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& taken = peek();
  if (taken.kind != Lexeme::Kind::End) ++position_;
  return taken;
}

bool ExpressionParser::at(std::string_view text, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::Name || lexeme.kind == Lexeme::Kind::Symbol) && lexeme.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  const bool found = at(text);
  if (found) next();
  return found;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(quote(text));
}

std::string_view ExpressionParser::expect(Lexeme::Kind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return next().text;
}

void ExpressionParser::unexpected(std::string_view expected) const {
  fail("expected {}, but found {}", expected, peek().kind == Lexeme::Kind::End ? "the end" : quote(peek().text));
}

Expression ExpressionParser::node(Kind kind, std::string_view start, std::string_view name,
                                  std::vector<Expression> operands) const {
  const std::string_view last = lexemes_[position_ - 1].text;
  const size_t size = last.data() - start.data() + last.size();
  Expression made{.kind = kind, .name = name, .operands = std::move(operands), .source = {&start.front(), size}};
  // A long chain of operators is a deep tree without any recursion here.
  for (const Expression& operand : made.operands) made.height = std::max(made.height, operand.height + 1);
  require(made.height < kMaxCallDepth, "it nests deeper than the limit of {} levels", kMaxCallDepth);
  return made;
}

Expression ExpressionParser::extend(Kind kind, std::string_view name, std::vector<Expression> operands) const {
  const std::string_view start = operands[0].source;
  return node(kind, start, name, std::move(operands));
}

Expression ExpressionParser::tuple(bool conditional) {
  const auto item = [&] { return conditional ? expression() : disjunction(); };
  Expression first = item();
  if (!at(",")) return first;
  std::vector<Expression> items = operands_of(std::move(first));
  while (accept(",") && peek().kind != Lexeme::Kind::Close && !at(")")) items.push_back(item());
  return extend(Kind::MakeTuple, {}, std::move(items));
}

Expression ExpressionParser::target() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  std::vector<Expression> items;
  do {
    if (accept("(")) {
      items.push_back(target());
      expect(")");
      continue;
    }
    const std::string_view name = expect(Lexeme::Kind::Name, "a name");
    Expression item = node(Kind::Name, name, name, {});
    if (accept(".")) item = extend(Kind::Attribute, expect(Lexeme::Kind::Name, "a name"), operands_of(std::move(item)));
    items.push_back(std::move(item));
  } while (accept(","));
  return items.size() == 1 ? std::move(items[0]) : extend(Kind::MakeTuple, {}, std::move(items));
}

Expression ExpressionParser::expression() {
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  Expression value = disjunction();
  while (accept("if")) {
    std::vector<Expression> operands = operands_of(std::move(value), disjunction());
    if (accept("else")) operands.push_back(expression());
    value = extend(Kind::Conditional, {}, std::move(operands));
  }
  return value;
}

Expression ExpressionParser::chain(Kind kind, std::initializer_list<std::string_view> operators, Level operand) {
  Expression left = (this->*operand)();
  while (std::ranges::any_of(operators, [&](std::string_view symbol) { return at(symbol); })) {
    const std::string_view symbol = next().text;
    left = extend(kind, symbol, operands_of(std::move(left), (this->*operand)()));
  }
  return left;
}

Expression ExpressionParser::disjunction() { return chain(Kind::Or, {"or"}, &ExpressionParser::conjunction); }
Expression ExpressionParser::conjunction() { return chain(Kind::And, {"and"}, &ExpressionParser::negation); }

Expression ExpressionParser::negation() {
  if (!at("not")) return comparison();
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  const std::string_view start = next().text;
  return node(Kind::Not, start, {}, operands_of(negation()));
}

Expression ExpressionParser::comparison() {
  std::vector<Expression> links = operands_of(sum());
  while (true) {
    const std::string_view start = peek().text;
    std::string_view symbol;
    if (at("not") && at("in", 1)) {
      position_ += 2;
      symbol = "not in";
    } else if (at("==") || at("!=") || at("<") || at("<=") || at(">") || at(">=") || at("in")) {
      symbol = next().text;
    } else {
      return links.size() == 1 ? std::move(links[0]) : extend(Kind::Comparison, {}, std::move(links));
    }
    links.push_back(node(Kind::Keyword, start, symbol, operands_of(sum())));
  }
}

Expression ExpressionParser::sum() { return chain(Kind::Binary, {"+", "-"}, &ExpressionParser::concatenation); }
Expression ExpressionParser::concatenation() { return chain(Kind::Binary, {"~"}, &ExpressionParser::product); }
Expression ExpressionParser::product() { return chain(Kind::Binary, {"*", "/", "//", "%"}, &ExpressionParser::power); }
Expression ExpressionParser::power() { return chain(Kind::Binary, {"**"}, &ExpressionParser::filtered); }

Expression ExpressionParser::filtered() {
  Expression value = unary();
  while (at("|") || at("is")) value = next().text == "|" ? filter(std::move(value)) : test(std::move(value));
  return value;
}

Expression ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const DepthGuard guard(depth_, kMaxSyntaxDepth);
  const std::string_view sign = next().text;
  return node(Kind::Sign, sign, sign, operands_of(unary()));
}

Expression ExpressionParser::filter(Expression input) {
  const std::string_view name = expect(Lexeme::Kind::Name, "a filter");
  std::vector<Expression> operands = operands_of(std::move(input));
  if (accept("(")) arguments(operands);
  return extend(Kind::Filter, name, std::move(operands));
}

Expression ExpressionParser::test(Expression input) {
  const bool negated = accept("not");
  const std::string_view name = expect(Lexeme::Kind::Name, "a test");
  std::vector<Expression> operands = operands_of(std::move(input));
  const bool at_name = peek().kind == Lexeme::Kind::Name && !at("else") && !at("or") && !at("and") && !at("if");
  const bool at_literal = peek().kind >= Lexeme::Kind::String && peek().kind <= Lexeme::Kind::Float;
  if (accept("(")) {
    arguments(operands);
  } else if (at_name || at_literal || at("[") || at("{")) {
    operands.push_back(postfix(primary()));
  }
  Expression tested = extend(Kind::Test, name, std::move(operands));
  return negated ? extend(Kind::Not, {}, operands_of(std::move(tested))) : std::move(tested);
}

void ExpressionParser::arguments(std::vector<Expression>& operands) {
  while (!at(")")) {
    if (peek().kind == Lexeme::Kind::Name && at("=", 1)) {
      const std::string_view name = next().text;
      next();
      operands.push_back(node(Kind::Keyword, name, name, operands_of(expression())));
    } else {
      operands.push_back(expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
}

Expression ExpressionParser::postfix(Expression operand) {
  while (true) {
    if (accept("[")) {
      operand = subscript(std::move(operand));
    } else if (accept("(")) {
      std::vector<Expression> operands = operands_of(std::move(operand));
      arguments(operands);
      operand = extend(Kind::Call, {}, std::move(operands));
    } else if (!accept(".")) {
      return operand;
    } else if (peek().kind == Lexeme::Kind::Integer) {
      operand = extend(Kind::Item, {}, operands_of(std::move(operand), literal()));
    } else {
      operand = extend(Kind::Attribute, expect(Lexeme::Kind::Name, "a name"), operands_of(std::move(operand)));
    }
  }
}

Expression ExpressionParser::subscript(Expression operand) {
  const auto bound = [&] { return at(":") || at("]") ? Expression{.literal = nullptr} : expression(); };
  if (at("]")) unexpected("an index");
  std::vector<Expression> operands = operands_of(std::move(operand), bound());
  const Kind kind = accept(":") ? Kind::Slice : Kind::Item;
  if (kind == Kind::Slice) {
    operands.push_back(bound());
    operands.push_back(accept(":") ? bound() : Expression{.literal = nullptr});
  }
  expect("]");
  return extend(kind, {}, std::move(operands));
}

Expression ExpressionParser::primary() {
  if (at("[")) return collection(Kind::MakeList, "]");
  if (at("{")) return collection(Kind::MakeDict, "}");
  if (at("(") && at(")", 1)) return collection(Kind::MakeTuple, ")");
  if (!accept("(")) return literal();
  Expression inner = tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::collection(Kind kind, std::string_view closing) {
  const std::string_view start = next().text;
  std::vector<Expression> items;
  while (!at(closing)) {
    items.push_back(expression());
    if (kind == Kind::MakeDict) {
      expect(":");
      items.push_back(expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return node(kind, start, {}, std::move(items));
}

Expression ExpressionParser::literal() {
  const Lexeme first = peek();
  Value value;
  if (first.kind == Lexeme::Kind::String) {
    std::string joined;
    while (peek().kind == Lexeme::Kind::String) joined += unescape(next().text);
    value = Value::text(joined);
  } else if (first.kind == Lexeme::Kind::Integer || first.kind == Lexeme::Kind::Float) {
    value = parse_number(next().text);
    if (value.is_undefined()) fail("the number {} is out of range", quote(first.text));
  } else if (accept("true") || accept("True")) {
    value = true;
  } else if (accept("false") || accept("False")) {
    value = false;
  } else if (accept("none") || accept("None")) {
    value = nullptr;
  } else {
    return node(Kind::Name, first.text, expect(Lexeme::Kind::Name, "an expression"), {});
  }
  Expression constant = node(Kind::Literal, first.text, {}, {});
  constant.literal = std::move(value);
  return constant;
}

}  // namespace temper::jinja
