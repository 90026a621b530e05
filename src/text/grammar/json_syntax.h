#pragma once

// The rules for JSON's own parts, apart from any schema.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/grammar/grammar.h"

namespace temper::grammar {

struct Bound {
  bool negative = false;
  std::string whole;     // Decimal digits, with no leading zero but for 0 itself.
  std::string fraction;  // With no trailing zero.
  bool inclusive = true;
};

// `decimal` has no exponent.
Bound make_bound(std::string_view decimal, bool inclusive);
Node number_rule(Grammar& grammar, bool integer, const std::optional<Bound>& least, const std::optional<Bound>& most);

// One character of a set, as it is written inside a string.
Node string_character_rule(Grammar& grammar, const CharSet& set);
// A string in quotes that is none of these.
Node other_string_rule(Grammar& grammar, std::span<const std::string> names);
// Optional white space: enough to lay a value out, and too little for a model to get lost in.
Node space_rule(Grammar& grammar);

struct Member {
  Node rule;
  bool required;
};

// Each member at most once, and then any number of `extra`, with the rule `separator` between them. The members keep
// their order unless `any_order` is set and they are few.
Node members_rule(Grammar& grammar, std::span<const Member> members, Node extra, Node separator, bool any_order);

}  // namespace temper::grammar
