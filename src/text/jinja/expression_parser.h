#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace temper::jinja {

// A cursor over lexemes, and Jinja's grammar of expressions by recursive descent.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();
  // These three look for a name or a symbol.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view expect(Lexeme::Kind kind, std::string_view what);
  [[noreturn]] void unexpected(std::string_view expected) const;

  Expression expression();
  // Expressions with commas between them make a tuple. Without `conditional`, an "if" ends the expression.
  Expression tuple(bool conditional = true);
  // What can be assigned to: a name, a namespace's attribute, or a tuple of names.
  Expression target();
  // "name(arguments)", applied to `input`.
  Expression filter(Expression input);
  // The arguments after a "(", and the ")".
  void arguments(std::vector<Expression>& operands);

 private:
  using Level = Expression (ExpressionParser::*)();

  Expression chain(Expression::Kind kind, std::initializer_list<std::string_view> operators, Level operand);
  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression unary();
  Expression postfix(Expression operand);
  Expression subscript(Expression operand);
  Expression test(Expression input);
  Expression primary();
  Expression literal();
  Expression collection(Expression::Kind kind, std::string_view closing);

  // A node whose source runs from `start` to the last lexeme taken.
  Expression node(Expression::Kind kind, std::string_view start, std::string_view name,
                  std::vector<Expression> operands) const;
  // A node whose first operand is also where its source starts.
  Expression extend(Expression::Kind kind, std::string_view name, std::vector<Expression> operands) const;

  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace temper::jinja
