#pragma once

// From a JSON schema to a grammar. Every text of the grammar meets the schema; a keyword that could not be enforced
// is an Error that names it.

#include <map>
#include <string>
#include <string_view>

#include "text/grammar/grammar.h"
#include "text/grammar/schema_reader.h"

namespace temper::grammar {

// An object written as one tag for each property: open, its name, name_close, its value, close. A string stands there
// as it is, and any other value as JSON.
struct Tags {
  std::string_view open;
  std::string_view name_close;
  std::string_view close;
};

// The rule for one value. An object's properties come in the schema's order.
Node value_rule(Grammar& grammar, const Json& schema, SchemaBudget& budget);
// The rule for a function's arguments: an object, in JSON or in tags, whose properties may come in any order if few.
Node arguments_rule(Grammar& grammar, const Json& schema, const Tags* tags, SchemaBudget& budget);
// The types that each property of an object can have, as far as the schema is understood.
std::map<std::string, Types, std::less<>> property_types(const Json& schema, SchemaBudget& budget);

}  // namespace temper::grammar
