#pragma once

// What a JSON schema says, apart from how that becomes a grammar.

#include <cstdint>
#include <string>
#include <string_view>

#include "files/json_fields.h"

namespace temper::grammar {

// A set of JSON's types. A number is an integer or a fraction.
using Types = unsigned;
constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
constexpr Types kAnyType = 127;

Types type_of(const Json& value);
// Whether the schema has a keyword that limits values, other than these.
bool asserts_beyond(const Json& schema, std::initializer_list<std::string_view> keywords);

// References let a short schema stand for a huge one. This bounds the work on all the schemas of one request, in units
// of about the time to copy one JSON value.
struct SchemaBudget {
  int64_t left = 8'000'000;
};

// Reads the parts of one document, which must outlive it. Every function throws for a part that is not understood.
class SchemaReader {
 public:
  SchemaReader(const Json& root, SchemaBudget& budget) : root_(root), budget_(budget) {}

  void spend(size_t work);

  // Refuses the keywords that nothing here enforces, and pays for copying the others.
  void visit(const Json& schema, int depth);
  const Json& resolve(const Json& reference);
  // The schema with its own $ref and allOf merged in.
  Json flattened(const Json& schema, int depth = 0);
  // No value of another type meets the schema.
  Types types(const Json& schema, int depth = 0);
  // The anyOf or oneOf, each merged with the rest of the schema; or null. Those of a oneOf must clearly differ.
  Json alternatives(const Json& schema);

 private:
  // A schema for the values that meet both. Throws where that cannot be said in one.
  Json merged(Json schema, const Json& other);
  bool exclude_each_other(const Json& one, const Json& other, int depth);

  const Json& root_;
  SchemaBudget& budget_;
};

}  // namespace temper::grammar
