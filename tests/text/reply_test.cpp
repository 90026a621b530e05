#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/errors.h"
#include "text/grammar/automaton.h"
#include "text/reply/reply_grammar.h"

namespace temper {

void PrintTo(const ReplyPart& part, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << static_cast<int>(part.kind) << ":" << testing::PrintToString(part.text);
}

namespace {

using enum ReplyPart::Kind;
using Parts = std::vector<ReplyPart>;
using Thinking = ReplyShape::Reasoning;

const Json kWeather = Json::parse(R"({"properties": {"city": {"type": "string"}, "days": {"type": "array"},
    "code": {"type": ["string", "null"]}, "note": {"type": "string", "maxLength": 4}}, "required": ["city"]})");
constexpr std::string_view kArguments = R"({"city": "Zürich \"}\n<b>", "days": [1, {"a": 2}]})";

const ToolFormat* format_named(std::string_view name) {
  return &*std::ranges::find(tool_formats(), name, &ToolFormat::name);
}

Parts parse(const ReplyShape& shape, const std::vector<std::string_view>& pieces) {
  ReplyParser parser(std::make_shared<const ReplyShape>(shape));
  Parts all;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    for (const auto& [kind, text] : i < pieces.size() ? parser.push(pieces[i]) : parser.finish())
      append_part(all, kind, text);
  }
  return all;
}

// Whole, cut in two at every byte, and a byte at a time.
void expect_parts(std::string_view format, std::string_view text, const Parts& expected,
                  Thinking thinking = Thinking::Optional) {
  grammar::SchemaBudget budget;
  const ReplyShape shape{thinking,
                         format.empty() ? nullptr : format_named(format),
                         {{"weather", grammar::property_types(kWeather, budget)}, {"weather_now"}}};
  std::vector<std::string_view> bytes;
  for (size_t cut = 0; cut < text.size(); ++cut) {
    ASSERT_EQ(parse(shape, {text.substr(0, cut), text.substr(cut)}), expected) << text << "\ncut at " << cut;
    bytes.push_back(text.substr(cut, 1));
  }
  EXPECT_EQ(parse(shape, bytes), expected) << text;
}

bool is_allowed(std::string_view format, std::string_view text, bool must_call = false, bool parallel = true) {
  const auto grammar = reply_grammar({.reasoning = Thinking::Optional,
                                      .format = format_named(format),
                                      .functions = {{"weather", &kWeather}, {"weather_now"}},
                                      .must_call = must_call,
                                      .parallel = parallel});
  grammar::Automaton automaton(*grammar);
  return automaton.accepts(automaton.next(automaton.start(), text));
}

void expect_two_calls(std::string_view format, const std::string& calls) {
  const Parts both = {
      {Call, "weather"}, {Arguments, std::string(kArguments)}, {Call, "weather_now"}, {Arguments, "{}"}};
  Parts all = {{Reasoning, "Hm."}, {Content, "I <will> look."}};
  all.insert(all.end(), both.begin(), both.end());
  const std::string reply = "<think>\nHm.\n</think>\n\nI <will> look.\n\n" + calls;
  expect_parts(format, calls, both);
  expect_parts(format, reply, all);
  EXPECT_TRUE(is_allowed(format, reply));
  EXPECT_TRUE(is_allowed(format, "Just <b>text</b>."));
  EXPECT_TRUE(is_allowed(format, "<think>Hm.</think>\n\n" + calls, true));
  EXPECT_FALSE(is_allowed(format, reply, true));
  EXPECT_FALSE(is_allowed(format, calls, true, false));
  EXPECT_FALSE(is_allowed(format, calls.substr(0, calls.size() - 1)));
}

TEST(Reply, QwenJson) {
  expect_two_calls("Qwen JSON",
                   "<tool_call>\n{\"name\": \"weather\", \"arguments\": " + std::string(kArguments) +
                       "}\n</tool_call>\n<tool_call>\n{\"name\": \"weather_now\", \"arguments\": {}}\n</tool_call>");
}

TEST(Reply, QwenTags) {
  const auto call = [](const std::string& tags) {
    return "<tool_call>\n<function=weather>\n" + tags + "</function>\n</tool_call>";
  };
  const auto tag = [](const std::string& name, const std::string& text) {
    return "<parameter=" + name + ">\n" + text + "\n</parameter>\n";
  };
  expect_two_calls("Qwen tags", call(tag("city", "Zürich \"}\n<b>") + tag("days", R"([1, {"a": 2}])")) +
                                    "\n<tool_call>\n<function=weather_now>\n</function>\n</tool_call>");
  expect_parts("Qwen tags", call(tag("code", "12") + tag("city", " null\n")),
               {{Call, "weather"}, {Arguments, R"({"code": "12", "city": " null\n"})"}});
  expect_parts("Qwen tags", call(tag("code", "null") + tag("city", "")),
               {{Call, "weather"}, {Arguments, R"({"code": null, "city": ""})"}});
  EXPECT_TRUE(is_allowed("Qwen tags", call(tag("note", "a<\nb") + tag("city", ""))));
  EXPECT_FALSE(is_allowed("Qwen tags", call(tag("note", "abcde") + tag("city", ""))));
  EXPECT_FALSE(is_allowed("Qwen tags", call(tag("note", "a"))));
  EXPECT_FALSE(is_allowed("Qwen tags", call(tag("city", "a") + tag("city", "b"))));
}

TEST(Reply, TagsAlwaysBecomeJson) {
  const std::string head = "<tool_call>\n<function=weather>\n<parameter=days>\n";
  const std::string tail = "\n</parameter>\n</function>\n</tool_call>";
  expect_parts("Qwen tags", head + "\uFEFF[]" + tail, {{Call, "weather"}, {Arguments, "{\"days\": \"\uFEFF[]\"}"}});
  expect_parts("Qwen tags", head + "[]" + '\0' + tail, {{Call, "weather"}, {Arguments, R"({"days": "[]\u0000"})"}});
  for (const char* text :
       {R"({"properties": {"a>\nb": {}}})", R"({"properties": {"a": {"const": "\n</parameter>"}}})"}) {
    const Json schema = Json::parse(text);
    EXPECT_ERROR(reply_grammar({.format = format_named("Qwen tags"), .functions = {{"f", &schema, true}}}),
                 "cannot be written in a tag");
  }
}

TEST(Reply, DeepSeek) {
  expect_two_calls("DeepSeek V3.1", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>" +
                                        std::string(kArguments) +
                                        "<｜tool▁call▁end｜><｜tool▁call▁begin｜>weather_now<｜tool▁sep｜>{}"
                                        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>");
  expect_two_calls("DeepSeek R1",
                   "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n" +
                       std::string(kArguments) +
                       "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>weather_now\n"
                       "```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>");
}

TEST(Reply, Llama) {
  for (const std::string opening : {"{", "<|python_tag|>{", R"({"type": "function", )", "\n{\n  "}) {
    const std::string text = opening + R"("name": "weather", "parameters": )" + std::string(kArguments) + "}";
    expect_parts("Llama 3", text, {{Call, "weather"}, {Arguments, std::string(kArguments)}});
    EXPECT_TRUE(is_allowed("Llama 3", text));
  }
  expect_parts("Llama 3", R"({"name": "Bob"})", {{Content, R"({"name": "Bob"})"}});
  EXPECT_TRUE(is_allowed("Llama 3", R"({"name": "Bob"})"));
  EXPECT_FALSE(is_allowed("Llama 3", R"({"name": "weather", "parameters": {}})"));
}

TEST(Reply, ALlamaCallKeepsToItsSchemaHoweverItIsSpaced) {
  for (const std::string head :
       {R"({"name":"weather","parameters":)", "\n{\n  \"name\": \"weather\",\n  \"parameters\": "}) {
    EXPECT_TRUE(is_allowed("Llama 3", head + R"({"city":"Oslo"})" + "\n}"));
    EXPECT_FALSE(is_allowed("Llama 3", head + "{}}"));
  }
  EXPECT_FALSE(is_allowed("Llama 3", R"(    { "name" : "weather" , "parameters" : {}})"));
}

TEST(Reply, Reasoning) {
  expect_parts("", "\nA < b.\n\n</think>\n\nSo. ", {{Reasoning, "A < b."}, {Content, "So. "}}, Thinking::Opened);
  expect_parts("", "<think>\n\n</think>\n\nSo.", {{Content, "So."}});
  expect_parts("", "<think>Cut short </thi", {{Reasoning, "Cut short </thi"}});
  expect_parts("", " <thing> and <think>", {{Content, " <thing> and <think>"}});
  expect_parts("", "<think>a</think>b", {{Content, "<think>a</think>b"}}, Thinking::Ignored);
}

TEST(Reply, WhatOnlyLooksLikeACallIsKept) {
  for (const std::string text : {"Write <tool_call> here. ", "a <tool_ca", "<tool_call>\n{\"name\": \"other\"}"}) {
    expect_parts("Qwen JSON", text, {{Content, text}});
  }
  expect_parts("Qwen JSON", "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"ci",
               {{Call, "weather"}, {Arguments, "{\"ci"}});
}

}  // namespace
}  // namespace temper
