// A model's reply, in each format of tool calls. Its parts must be the same however it is cut.

#include "fuzz/harness.h"
#include "text/reply/reply_parser.h"

namespace temper::fuzz {
namespace {

std::vector<ReplyPart> parse(const ReplyShape& shape, std::string_view text, size_t piece_bytes) {
  ReplyParser parser(std::make_shared<const ReplyShape>(shape));
  std::vector<ReplyPart> all;
  const auto add = [&](const std::vector<ReplyPart>& parts) {
    for (const ReplyPart& part : parts) append_part(all, part.kind, part.text);
  };
  for (size_t at = 0; at < text.size(); at += piece_bytes) add(parser.push(text.substr(at, piece_bytes)));
  add(parser.finish());
  return all;
}

}  // namespace

void run(const Input& input) {
  const std::string_view text = input[""];
  for (const ToolFormat& format : tool_formats()) {
    const ReplyShape shape{.reasoning = static_cast<ReplyShape::Reasoning>(text.size() % 3),
                           .format = &format,
                           .functions = {{"f", {{"s", grammar::kString}, {"n", grammar::kInteger}}}, {"ff"}}};
    TEMPER_ASSERT(parse(shape, text, text.size()) == parse(shape, text, 1 + text.size() % 4));
  }
}

}  // namespace temper::fuzz
