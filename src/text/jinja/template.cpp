#include "text/jinja/template.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "core/log.h"
#include "text/jinja/builtins.h"
#include "text/jinja/lexer.h"

namespace temper::jinja {
namespace {

// The variables of the template, of one pass of a loop or of one call of a macro.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* enclosing) : outer(enclosing) {}

  void set(std::string_view name, Value value) {
    spend(variables.size() / 16);
    for (auto& [known, held] : variables) {
      if (known != name) continue;
      held = std::move(value);
      return;
    }
    variables.emplace_back(name, std::move(value));
  }

  const Value* find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (scope->variables.size() >= 16) spend(scope->variables.size() / 16);
      for (const auto& [known, held] : scope->variables) {
        if (known == name) return &held;
      }
    }
    return nullptr;
  }

  const Scope* outer;
  std::vector<std::pair<std::string_view, Value>> variables;
  Value captured;  // The text of the block that is being filtered.
};

enum class Flow { Next, Break, Continue };

class Interpreter {
 public:
  Interpreter(std::string_view source, const Dict& variables) : place_(source), variables_(variables) {}

  std::string_view place() const { return place_; }

  Flow run(const Block& block, Scope& scope, String& out) {
    const DepthGuard guard(depth_, kMaxCallDepth);
    for (const Statement& statement : block) {
      spend();
      place_ = statement.text;
      if (const Flow flow = run(statement, scope, out); flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  static std::shared_ptr<Scope> inside(const Scope* outer) {
    spend(2);
    return std::make_shared<Scope>(outer);
  }

 private:
  Flow run(const Statement& statement, Scope& scope, String& out) {
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.kind) {
      case Statement::Kind::Data:
        out.append(statement.text);
        break;
      case Statement::Kind::Output:
        print(evaluate(expressions[0], scope), out);
        break;
      case Statement::Kind::If: {
        size_t branch = 0;
        while (branch < expressions.size() && !evaluate(expressions[branch], scope).truthy()) ++branch;
        return branch < statement.blocks.size() ? run(statement.blocks[branch], scope, out) : Flow::Next;
      }
      case Statement::Kind::For:
        return run_loop(statement, scope, out);
      case Statement::Kind::Set:
        if (!statement.blocks.empty()) return run_captured(statement, scope, out);
        assign(expressions[0], evaluate(expressions[1], scope), scope);
        break;
      case Statement::Kind::Filtered:
        return run_captured(statement, scope, out);
      case Statement::Kind::Scope: {
        const auto inner = inside(&scope);
        for (size_t i = 0; i < expressions.size(); i += 2)
          assign(expressions[i], evaluate(expressions[i + 1], scope), *inner);
        return run(statement.blocks[0], *inner, out);
      }
      case Statement::Kind::Macro:
        // The scope holds the macro, so the macro must not hold the scope.
        scope.set(statement.text,
                  Value::function([this, &statement, home = scope.weak_from_this()](const Arguments& given) {
                    return call_macro(statement, home.lock().get(), given);
                  }));
        break;
      case Statement::Kind::Break:
        return Flow::Break;
      case Statement::Kind::Continue:
        return Flow::Continue;
    }
    return Flow::Next;
  }

  Flow run_loop(const Statement& loop, Scope& scope, String& out) {
    const Expression& target = loop.expressions[0];
    Value items = iterate(evaluate(loop.expressions[1], scope));
    if (loop.expressions.size() > 2) {
      List kept;
      const auto inner = inside(&scope);
      for (const Value& item : items.list()) {
        assign(target, item, *inner);
        if (evaluate(loop.expressions[2], *inner).truthy()) kept.push_back(item);
      }
      items = Value(std::move(kept));
    }
    bool finished_a_pass = false;  // Jinja runs the else block unless some pass got to the end of the body.
    for (size_t index = 0; index < items.list().size(); ++index) {
      const auto inner = inside(&scope);
      inner->set("loop", Value::loop(items, index));
      assign(target, items.list()[index], *inner);
      const Flow flow = run(loop.blocks[0], *inner, out);
      if (flow == Flow::Break) break;
      finished_a_pass |= flow == Flow::Next;
    }
    return !finished_a_pass && loop.blocks.size() > 1 ? run(loop.blocks[1], *inside(&scope), out) : Flow::Next;
  }

  Flow run_captured(const Statement& statement, Scope& scope, String& out) {
    const auto inner = inside(&scope);
    String text;
    if (const Flow flow = run(statement.blocks[0], *inner, text); flow != Flow::Next) return flow;
    inner->captured = Value(std::move(text));
    const Value filtered = evaluate(statement.expressions.back(), *inner);
    if (statement.kind == Statement::Kind::Set) {
      assign(statement.expressions[0], filtered, scope);
    } else {
      print(filtered, out);
    }
    return Flow::Next;
  }

  Value call_macro(const Statement& macro, const Scope* home, const Arguments& given) {
    require(home != nullptr, "the macro '{}' is called after the block that defines it has ended", macro.text);
    const auto scope = inside(home);
    size_t used = 0;
    for (size_t position = 0; position < macro.expressions.size(); ++position) {
      const Expression& parameter = macro.expressions[position];
      if (const Value* value = given.find(position, parameter.name)) {
        scope->set(parameter.name, *value);
        ++used;
      } else {
        const bool has_default = parameter.kind == Expression::Kind::Keyword;
        scope->set(parameter.name, has_default ? evaluate(parameter.operands[0], *scope) : Value());
      }
    }
    require(used == given.positional.size() + given.named.size(),
            "the macro '{}' is given an argument that it does not take", macro.text);
    const std::string_view caller = place_;
    String out;
    run(macro.blocks[0], *scope, out);
    place_ = caller;
    return out;
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == Expression::Kind::Name) return scope.set(target.name, value);
    if (target.kind == Expression::Kind::Attribute) {
      return evaluate(target.operands[0], scope).namespace_members().set(target.name, value);
    }
    const Value items = iterate(value);
    require(items.list().size() == target.operands.size(), "cannot unpack {} values into {} names", items.list().size(),
            target.operands.size());
    for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], items.list()[i], scope);
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    const DepthGuard guard(depth_, kMaxCallDepth);
    spend();
    Value value = compute(expression, scope);
    return value.is_undefined() ? Value::undefined(&expression.source) : std::move(value);
  }

  Value compute(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case Literal:
        return expression.literal;
      case Name:
        return look_up(expression.name, scope);
      case Captured:
        return scope.captured;
      case Attribute:
        return attribute(operand(0), expression.name);
      case Not:
        return !operand(0).truthy();
      case Sign:
        return sign(expression.name, operand(0));
      case And:
      case Or: {
        Value left = operand(0);
        return left.truthy() == (expression.kind == Or) ? std::move(left) : operand(1);
      }
      case Item:
      case Binary: {
        const Value left = operand(0);
        return expression.kind == Item ? item(left, operand(1)) : binary(expression.name, left, operand(1));
      }
      case Comparison:
        return compare_chain(expression, scope);
      case Conditional:
        if (operand(1).truthy()) return operand(0);
        return expression.operands.size() > 2 ? operand(2) : Value();
      case MakeList:
      case MakeTuple:
      case MakeDict:
      case Slice:
        return combine(expression, scope);
      case Call:
      case Filter:
      case Test:
        return invoke(expression, scope);
      case Keyword:
        break;
    }
    TEMPER_ASSERT(false);
    return {};
  }

  bool compare_chain(const Expression& chain, const Scope& scope) {
    Value left = evaluate(chain.operands[0], scope);
    for (const Expression& link : std::span(chain.operands).subspan(1)) {
      Value right = evaluate(link.operands[0], scope);
      if (!compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value combine(const Expression& expression, const Scope& scope) {
    List values;
    for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
    if (expression.kind == Expression::Kind::Slice) return slice(values[0], values[1], values[2], values[3]);
    if (expression.kind == Expression::Kind::MakeList) return values;
    if (expression.kind == Expression::Kind::MakeTuple) return {std::move(values), Value::Kind::Tuple};
    Dict members;
    for (size_t i = 0; i < values.size(); i += 2) members.set(values[i], values[i + 1]);
    return members;
  }

  Value invoke(const Expression& expression, const Scope& scope) {
    const Value subject = evaluate(expression.operands[0], scope);
    Arguments arguments;
    for (const Expression& argument : std::span(expression.operands).subspan(1)) {
      if (argument.kind == Expression::Kind::Keyword) {
        arguments.named.emplace_back(argument.name, evaluate(argument.operands[0], scope));
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    if (expression.kind == Expression::Kind::Filter) return apply_filter(expression.name, subject, arguments);
    if (expression.kind == Expression::Kind::Test) return apply_test(expression.name, subject, arguments);
    return subject.call(arguments);
  }

  Value look_up(std::string_view name, const Scope& scope) {
    if (const Value* value = scope.find(name)) return *value;
    if (Value value = variables_.get(name); !value.is_undefined()) return value;
    if (name != "namespace") return global_function(name);
    return Value::function([this](const Arguments& arguments) {
      namespaces_lease_.grow(sizeof(Dict));
      return Value::namespace_of(&namespaces_.emplace_back(make_dict(arguments)));
    });
  }

  std::string_view place_;  // Where an error happened.
  const Dict& variables_;
  std::deque<Dict> namespaces_;  // Owned here, because they can hold each other.
  Lease namespaces_lease_;
  int depth_ = 0;
};

}  // namespace

Template::Template(std::string_view source) {
  require(source.size() <= kMaxSourceBytes, "the chat template is larger than the limit of {}",
          format_bytes(kMaxSourceBytes));
  source_ = std::make_unique<const std::string>(normalize_source(source));
  try {
    body_ = parse(*source_);
  } catch (const Error& error) {
    fail("the chat template is not valid at {}", error.what());
  }
}

Text Template::render(const Dict& variables) const {
  Interpreter interpreter(*source_, variables);
  String out;
  try {
    interpreter.run(body_, *Interpreter::inside(nullptr), out);
  } catch (const Refusal& refusal) {
    fail("the chat template refuses the request: {}", refusal.what());
  } catch (const Error& error) {
    fail("the chat template fails at line {}: {}", line_of(*source_, interpreter.place()), error.what());
  }
  return out.text();
}

}  // namespace temper::jinja
