#include <gtest/gtest.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <random>
#include <regex>

#include "files/json.h"
#include "support/errors.h"
#include "text/grammar/constraint.h"
#include "text/grammar/json_schema.h"
#include "text/grammar/json_syntax.h"
#include "text/grammar/regex.h"
#include "text/reply/reply_grammar.h"
#include "text/toy_vocabulary.h"

namespace temper::grammar {
namespace {

bool matches(Automaton& automaton, std::string_view text) {
  automaton.refill();
  return automaton.accepts(automaton.next(automaton.start(), text));
}

std::shared_ptr<const Grammar> compiled(std::string_view schema) {
  const Json parsed = parse_json(schema, "the schema");
  return reply_grammar({.schema = &parsed});
}

void expect_language(std::string_view schema, std::initializer_list<std::string_view> good,
                     std::initializer_list<std::string_view> bad) {
  const auto grammar = compiled(schema);
  Automaton automaton(*grammar);
  for (const std::string_view text : good) EXPECT_TRUE(matches(automaton, text)) << schema << " refuses " << text;
  for (const std::string_view text : bad) EXPECT_FALSE(matches(automaton, text)) << schema << " takes " << text;
}

TEST(Grammar, CharactersAreExactlyThoseOfTheSet) {
  const CharSet set{{'a', 0x85}, {0x7F0, 0x841}, {0xD7F0, 0xE010}, {0xFFFE, 0x10041}, {0x3FFFF, 0x80000}};
  Grammar grammar;
  grammar.finish(grammar.character(set, kEnd));
  Automaton automaton(grammar);
  for (char32_t code = 0; code <= 0x10FFFF; code += code < 0x11000 ? 1 : 63) {
    if (code >= 0xD800 && code <= 0xDFFF) continue;
    ASSERT_EQ(matches(automaton, to_utf8(code)), set.contains(code)) << int(code);
  }
  for (const char* bad : {"\xC1\xA1", "\xED\xA0\x80", "\xE0\x80\x80", "\xC2"}) EXPECT_FALSE(matches(automaton, bad));
}

TEST(Grammar, UntilEndsAtTheFirstMarker) {
  Grammar grammar;
  grammar.finish(grammar.until("aab", grammar.literal("!", kEnd)));
  Automaton automaton(grammar);
  for (const char* good : {"aab!", "aaab!", "ab!aab!"}) EXPECT_TRUE(matches(automaton, good));
  for (const char* bad : {"", "ab!", "aabaab!"}) EXPECT_FALSE(matches(automaton, bad));
}

TEST(Grammar, PatternsAgreeWithTheStandardLibrary) {
  for (const char* pattern : {"^a*$", "a1", "^a|b$", "^(a|b1)+-?$", "^[^a-]{2,3}$", R"(^\d{2}\D?$)", "^(?:a*)*b", "^.$",
                              R"(^[\w-]+?\x2d$)", "^(a|)(b{0,}){2}$", "", "^$", R"(^a{2,}\-)"}) {
    Grammar grammar;
    grammar.finish(regex_rule(grammar, pattern, [&](const CharSet& set) { return grammar.character(set, kEnd); }));
    Automaton automaton(grammar);
    const std::regex oracle(pattern);
    for (int number = 0; number < 341; ++number) {  // Every text of up to four of these letters.
      std::string text;
      for (int rest = number; rest > 0; rest = (rest - 1) / 4) text += "ab1-"[(rest - 1) % 4];
      ASSERT_EQ(matches(automaton, text), std::regex_search(text, oracle)) << pattern << " on " << text;
    }
  }
}

TEST(Grammar, NumbersKeepToTheirBounds) {
  const std::vector<std::string> edges = {"-100", "-10.5", "-0.05", "0", "0.25", "7", "9.95", "10", "112"};
  std::vector<std::string> numbers = edges;
  for (int whole = -120; whole <= 120; ++whole) numbers.push_back(std::to_string(whole));
  for (const char* more :
       {"-10.50", "-10.51", "-10.49", "-0.051", "-0.049", "0.0", "0.2", "0.251", "7.000", "9.9", "9.96", "112.01"}) {
    numbers.emplace_back(more);
  }
  for (const std::string& low : edges) {
    for (const std::string& high : edges) {
      for (int flags = 0; flags < 8; ++flags) {
        const bool integer = flags & 1, with_low = flags & 2, with_high = flags & 4;
        Grammar grammar;
        grammar.finish(number_rule(grammar, integer, make_bound(low, with_low), make_bound(high, with_high)));
        Automaton automaton(grammar);
        for (const std::string& text : numbers) {
          const double value = std::stod(text), least = std::stod(low), most = std::stod(high);
          const bool within = (with_low ? value >= least : value > least) && (with_high ? value <= most : value < most);
          ASSERT_EQ(matches(automaton, text), within && !(integer && text.find('.') != std::string::npos))
              << text << " from " << low << " to " << high << ", flags " << flags;
        }
      }
    }
  }
}

TEST(Schema, Scalars) {
  expect_language("{}", {"null", "-1.5e+10", R"({"a": [1, {"b": "é\n\u00e9\ud83d\ude00"}]})", "[\n  1,\n  2\n]"},
                  {"", "01", "1.", "[1,]", "{a: 1}", "\"\n\"", R"("\ud83d")", R"("\x")", "\"\xFF\"", "1 2"});
  expect_language(R"({"type": ["integer", "null"], "exclusiveMinimum": 0, "maximum": 9007199254740991})",
                  {"1", "null", "9007199254740991"}, {"0", "1.5", "9007199254740992", "true"});
  expect_language(R"({"type": "string", "minLength": 2, "maxLength": 3})", {R"("雨雪")", R"("a\"b")"},
                  {R"("雨")", R"("\n")", R"("abcd")"});
  expect_language(R"({"type": "string", "pattern": "^a\"\\n$"})", {R"("a\"\n")"}, {"\"a\"\n\""});
  expect_language(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")"},
                  {R"("2100-02-29")", R"("2023-04-31")"});
  expect_language(R"({"type": "string", "enum": ["a", 1, "b\""]})", {R"("a")", R"("b\"")"}, {"1", R"("c")"});
  expect_language(R"({"const": null})", {"null"}, {"0"});
}

TEST(Schema, Containers) {
  expect_language(R"({"properties": {"a": {}, "b": {"type": "integer"}, "c": {}}, "required": ["b"]})",
                  {R"({"b":1})", R"({"a": 1, "b": 2, "c": 3})"},
                  {"{}", R"({"a":1})", R"({"b":1,})", R"({,"b":1})", R"({"b":1,"b":1})", R"({"b":1,"d":1})"});
  expect_language(R"({"properties": {"ab": {"type": "null"}}, "additionalProperties": {"type": "integer"}})",
                  {"{}", R"({"a":1,"abc":2})", R"({"ab":null,"":1})"}, {R"({"ab":1})", R"({"a\u0062":1})"});
  expect_language(R"({"items": {"type": "integer"}, "minItems": 1, "maxItems": 2})", {"[1]", "[1, 2]"},
                  {"[]", "[1,2,3]"});
  expect_language(R"({"prefixItems": [{"type": "null"}, {"const": 1}], "items": {"const": 2}, "minItems": 1})",
                  {"[null]", "[null,1,2,2]"}, {"[]", "[null,2]", "[null,1,1]"});
  expect_language(R"({"type": "array", "maxItems": 0})", {"[]"}, {"[1]"});
  expect_language(R"({"properties": {"never": false}})", {"{}"}, {R"({"never":1})"});
}

TEST(Schema, Combinations) {
  expect_language(
      R"({"$ref": "#/$defs/tree", "$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}})",
      {"[]", "[[],[[[]]]]"}, {"[1]", "[[]"});
  expect_language(R"({"type": "integer", "anyOf": [{"maximum": 1}, {"minimum": 9}]})", {"1", "9"}, {"5", "0.5"});
  expect_language(R"({"allOf": [{"properties": {"a": {"type": "number"}}, "required": ["a"]},
                                {"properties": {"a": {"type": "integer"}, "b": {}}, "required": ["b"]}]})",
                  {R"({"a":1,"b":1})"}, {R"({"a":1})", R"({"a":0.5,"b":1})"});
  expect_language(
      R"({"oneOf": [{"type": "null"}, {"type": "object", "properties": {"k": {"const": 1}}, "required": ["k"]},
                                {"type": "object", "properties": {"k": {"const": 2}}, "required": ["k"]}]})",
      {"null", R"({"k":2})"}, {"{}"});
}

TEST(Schema, WhatCannotBeEnforcedIsRefusedByName) {
  EXPECT_ERROR(compiled(R"({"items": {"not": {}}})"), "'not' is not supported");
  EXPECT_ERROR(compiled(R"({"type": "array", "uniqueItems": true})"), "'uniqueItems'");
  EXPECT_ERROR(compiled(R"({"type": "integer", "allOf": [{"multipleOf": 3}]})"), "'multipleOf'");
  EXPECT_ERROR(compiled(R"({"format": "colour"})"), "the format 'colour'");
  EXPECT_ERROR(compiled(R"x({"pattern": "(?=a)"})x"), "looks around");
  EXPECT_ERROR(compiled(R"({"pattern": "(a)\\1"})"), "the escape \\1");
  EXPECT_ERROR(compiled(R"({"pattern": "a", "maxLength": 3})"), "only one of");
  EXPECT_ERROR(compiled(R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})"), "'oneOf'");
  EXPECT_ERROR(compiled(R"({"type": "text"})"), "is not a type");
  EXPECT_ERROR(compiled(R"({"$ref": "other.json"})"), "not within the schema");
  EXPECT_ERROR(compiled(R"({"$ref": "#/nothing"})"), "names nothing");
  EXPECT_ERROR(compiled(R"({"anyOf": [{"$ref": "#"}, {"type": "null"}]})"), "defined as itself");
  EXPECT_ERROR(compiled(R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})"), "no value meets it");
  EXPECT_ERROR(compiled(R"({"minimum": 2, "maximum": 1})"), "no value meets it");
  EXPECT_ERROR(compiled(R"({"minLength": 1000000})"), "the limit is");
  EXPECT_ERROR(compiled("7"), "must be an object");
}

std::string list_of(int count, const std::function<std::string(int)>& item) {
  std::string text = item(0);
  for (int i = 1; i < count; ++i) text += "," + item(i);
  return text;
}

std::string copies(int count, const std::string& item) {
  return list_of(count, [&](int) { return item; });
}

TEST(Schema, Limits) {
  EXPECT_ERROR(compiled(R"({"title": ")" + std::string(1'000'000, 'a') + "\"}"), "longer than 1000000 bytes");
  EXPECT_ERROR(compiled(R"({"enum": [)" + copies(4097, "1") + "]}"), "more than 4096 entries");
  EXPECT_ERROR(compiled(R"({"pattern": ")" + std::string(8193, 'a') + "\"}"), "is too long");
  EXPECT_ERROR(compiled(R"({"pattern": ")" + std::string(33, '(') + "\"}"), "nested too deeply");
  EXPECT_ERROR(compiled(R"({"anyOf": [)" + copies(20, R"({"maxLength": 32768})") + "]}"), "more than 1048576 states");
}

TEST(Schema, ReferencesCannotMultiplyTheWorkOrTheDepth) {
  const auto all_of = [](const std::string& name) {
    return R"("allOf": [)" + copies(4000, R"({"$ref": "#/)" + name + "\"}") + "]";
  };
  const std::string large = R"({"const": [[)" + copies(200'000, "1") + "]]}";
  EXPECT_ERROR(compiled("{" + all_of("a") + R"(, "a": )" + large + "}"), "too large");

  // Each part demands something more of one property.
  const auto link = [](int i) {
    return fmt::format(R"("{}": {{"allOf": [{{"$ref": "#/{}"}}, {}]}})", i, i + 1, copies(4000, R"({"$ref":"#/p"})"));
  };
  EXPECT_ERROR(compiled(R"({"$ref": "#/0", "12": {"properties": {"a": {}}}, "p": {"properties": {"a": true}}, )" +
                        list_of(12, link) + "}"),
               "cannot be enforced");
}

TEST(Schema, TheToolsOfARequestShareOneBudget) {
  const auto doubled = [](int i) {
    return fmt::format(R"("{0}": {{"allOf": [{{"$ref": "#/{1}"}}, {{"$ref": "#/{1}"}}]}})", i, i + 1);
  };
  const Json schema = parse_json(R"({"$ref": "#/0", "12": {}, )" + list_of(12, doubled) + "}", "it");
  ReplyDemands demands{.format = &tool_formats().front(), .functions = {{"f", &schema}}, .must_call = true};
  EXPECT_NE(reply_grammar(demands), nullptr);
  demands.functions.resize(512, demands.functions.front());
  EXPECT_ERROR(reply_grammar(demands), "too large");
}

// The toy vocabulary, with pieces on both sides of each line between plain tokens and the others.
Tokenizer varied_tokenizer() {
  Metadata metadata = toy_vocabulary();
  const auto known = metadata.get_strings("tokenizer.ggml.tokens");
  std::vector<std::string> tokens(known.begin(), known.end());
  tokens.insert(tokens.end(), {"\",", "\"}", "{\"", "\":", "a\"", "\\n", "Ã©", "aÃ", "©a", "12", "true", "</", "a",
                               std::string(20, 'a'), std::string(21, 'a')});
  std::vector<int32_t> types(tokens.size(), 1);
  types[kBos] = 3;
  metadata.set("tokenizer.ggml.tokens", tokens);
  metadata.set("tokenizer.ggml.token_type", types);
  return Tokenizer(metadata);
}

std::vector<Token> tokens_of(std::span<const uint32_t> mask) {
  std::vector<Token> tokens;
  for (Token token = 0; token < 32 * std::ssize(mask); ++token) {
    if (mask[token / 32] >> token % 32 & 1) tokens.push_back(token);
  }
  return tokens;
}

TEST(Constraint, AllowsJustTheTokensThatKeepToTheGrammar) {
  const Tokenizer tokenizer = varied_tokenizer();
  const TokenTrie trie(tokenizer, {});
  const auto grammar = compiled(R"({"properties": {"a": {"maxLength": 23}, "b": {}}, "required": ["a", "b"]})");
  Constraint constraint(grammar, trie);
  Automaton plain(*grammar);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::vector<Token> reply;
  for (int step = 0; step < 600; ++step) {
    std::string text;
    for (const Token token : reply) text += tokenizer.piece(token);
    plain.refill();
    const Automaton::State state = plain.next(plain.start(), text);
    std::vector<Token> expected;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      const bool fits = token != kBos && plain.next(state, tokenizer.piece(token)) != Automaton::kDead;
      if (tokenizer.is_end(token) ? plain.accepts(state) : fits) expected.push_back(token);
    }
    ASSERT_EQ(tokens_of(constraint.allowed(reply)), expected) << text;
    ASSERT_FALSE(expected.empty()) << text;
    reply.push_back(expected[random() % expected.size()]);
    ASSERT_TRUE(constraint.admits(reply));
    if (tokenizer.is_end(reply.back()) || reply.size() > 60) reply.clear();
    if (random() % 16 == 0) reply.resize(reply.size() - std::min<size_t>(reply.size(), 3));  // A rejected draft.
  }
}

TEST(Constraint, GoesOnPastTheStatesThatItKeeps) {
  const Tokenizer tokenizer = varied_tokenizer();
  const TokenTrie trie(tokenizer, {});
  Constraint constraint(compiled(R"({"maxLength": 20000})"), trie);
  std::vector<Token> reply(20001, 'x');
  reply[0] = '"';
  EXPECT_EQ(tokens_of(constraint.allowed(reply)), std::vector<Token>{'"'});
  EXPECT_GT(tokens_of(constraint.allowed(std::span(reply).first(19990))).size(), 100);
  EXPECT_GT(tokens_of(constraint.allowed(std::span(reply).first(5))).size(), 100);
  EXPECT_FALSE(constraint.admits(std::vector<Token>{'"', ToyToken::kEnd}));
  EXPECT_EQ(tokens_of(constraint.allowed(std::vector<Token>{'x'})), std::vector<Token>{ToyToken::kEnd});
}

TEST(Constraint, GivesUpOnAGrammarThatIsTooAmbiguous) {
  const Tokenizer tokenizer = varied_tokenizer();
  const TokenTrie trie(tokenizer, {});
  Constraint constraint(compiled(R"({"anyOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]})"), trie);
  EXPECT_FALSE(constraint.admits(std::vector<Token>(40, '[')));
  EXPECT_TRUE(constraint.exhausted());
}

}  // namespace
}  // namespace temper::grammar
