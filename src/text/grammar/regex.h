#pragma once

#include <functional>
#include <string_view>

#include "text/grammar/grammar.h"

namespace temper::grammar {

// Makes the rule for one character of a set, as it is written where the text goes.
using CharacterRule = std::function<Node(const CharSet&)>;

// The rule for the texts in which an ECMAScript regular expression finds a match. Throws for what an automaton cannot
// do: look-around, back-references, word boundaries, and anchors other than at the ends of the outermost alternatives.
Node regex_rule(Grammar& grammar, std::string_view pattern, const CharacterRule& character);

}  // namespace temper::grammar
