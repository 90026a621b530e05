// A JSON schema, as a reply's content and as a function's parameters. Random walks through its grammar must never
// meet a dead end, and each text that they finish must be JSON.

#include <nlohmann/json.hpp>
#include <optional>
#include <random>

#include "fuzz/harness.h"
#include "text/grammar/automaton.h"
#include "text/reply/reply_grammar.h"
#include "text/unicode.h"

namespace temper::fuzz {
namespace {

using grammar::Automaton;

constexpr size_t kMaxTextBytes = 200;

std::optional<std::string> random_text(const grammar::Grammar& rules, std::minstd_rand& random) {
  constexpr std::string_view kClosing = "\"]}\n</parameter>";  // Tried first, now and then, so that texts end.
  Automaton automaton(rules);
  Automaton::State state = automaton.start();
  for (std::string text; text.size() < kMaxTextBytes && !automaton.exhausted();) {
    const auto take = [&](uint8_t byte) {
      const Automaton::State next = automaton.next(state, byte);
      if (next == Automaton::kDead) return false;
      state = next;
      text += static_cast<char>(byte);
      return true;
    };
    if (automaton.accepts(state) && random() % 2 == 0) return text;
    bool moved = take(kClosing[random() % kClosing.size()]);
    for (uint32_t first = random(), i = 0; i < 256 && !moved; ++i) moved = take(first + 37 * i);
    if (moved || automaton.exhausted()) continue;
    TEMPER_ASSERT(automaton.accepts(state));
    return text;
  }
  return std::nullopt;
}

void check_json(std::string_view text) { TEMPER_ASSERT(Json::accept(text)); }

void check_call(const Json& schema, const ToolFormat& format, std::minstd_rand& random) {
  const auto rules =
      reply_grammar({.format = &format, .functions = {{"f", &schema}}, .must_call = true, .parallel = false});
  std::optional<std::string> text = random_text(*rules, random);
  if (!text) return;
  grammar::SchemaBudget budget;
  ReplyParser parser(std::make_shared<const ReplyShape>(
      ReplyShape{.format = &format, .functions = {{"f", grammar::property_types(schema, budget)}}}));
  const std::vector<ReplyPart> parts = parser.push(take_characters(*text, true));
  TEMPER_ASSERT(parts.size() == 2 && parts[0].text == "f" && parser.finish().empty());
  check_json(parts[1].text);
}

}  // namespace

void run(const Input& input) {
  const Json schema = parse_json(input[""], "the schema");
  std::minstd_rand random(std::hash<std::string_view>()(input[""]));
  attempt([&] { check_call(schema, tool_formats()[random() % 2], random); });  // As JSON, or as tags.
  const auto rules = reply_grammar({.schema = &schema});
  if (const std::optional<std::string> text = random_text(*rules, random)) check_json(*text);
}

}  // namespace temper::fuzz
