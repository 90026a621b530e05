#include "text/reply/reply_parser.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "files/saved_text.h"

namespace temper {
namespace {

using Kind = ReplyPart::Kind;
using enum LooseMatch::Result;

constexpr size_t kMaxHeadBytes = 1024;

// For the inside of a JSON string. Any cut of the text will do.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    if (const size_t at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
      result += {'\\', "\"\\nrt"[at]};
    } else {
      result += byte >= 0 && byte < ' ' ? fmt::format("\\u{:04x}", int{byte}) : std::string(1, byte);
    }
  }
  return result;
}

// The text of a tag as JSON: itself, if it is a value of one of the types, and otherwise a string.
std::string typed(std::string_view text, grammar::Types types) {
  try {
    const grammar::Types type = grammar::type_of(parse_json(text, "the value"));
    if (type != grammar::kString && (type & types) != 0 && !text.starts_with(kByteOrderMark)) return std::string(text);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is a string.
  }
  return '"' + escaped(text) + '"';
}

// Where `marker` starts, whole or cut off by the end of the text; failing that, the end.
size_t find_start(std::string_view text, std::string_view marker) {
  size_t at = text.find(marker.front());
  while (at != std::string_view::npos && !marker.starts_with(text.substr(at, marker.size()))) {
    at = text.find(marker.front(), at + 1);
  }
  return std::min(at, text.size());
}

}  // namespace

void append_part(std::vector<ReplyPart>& parts, Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (parts.empty() || parts.back().kind != kind || kind == Kind::Call) parts.push_back({kind, ""});
  parts.back().text += text;
}

ReplyParser::ReplyParser(std::shared_ptr<const ReplyShape> shape) : shape_(std::move(shape)) {
  using enum ReplyShape::Reasoning;
  drop_space_ = shape_->reasoning == Opened;
  state_ = shape_->reasoning == Opened     ? State::Reasoning
           : shape_->reasoning == Optional ? State::Start
                                           : State::Answer;
}

std::vector<ReplyPart> ReplyParser::push(std::string_view text) {
  held_ += text;
  do {
    if (drop_space_) skip_space();
  } while (advance());
  return std::exchange(parts_, {});
}

std::vector<ReplyPart> ReplyParser::finish() {
  if (state_ == State::Reasoning) emit(Kind::Reasoning, held_.find_last_not_of(kWhiteSpace) + 1);
  if (state_ == State::TagValue) append_part(parts_, Kind::Arguments, escaped(held_));
  if (state_ != State::Reasoning && !in_calls_) emit(Kind::Content, held_.size());
  held_.clear();
  return std::exchange(parts_, {});
}

bool ReplyParser::advance() {
  const ToolFormat* format = shape_->format;
  switch (state_) {
    case State::Start:
      return read_start();
    case State::Reasoning:
      return read_reasoning();
    case State::Answer:
      return enter(format && format->marker.empty() ? State::Head : State::Content);
    case State::Content:
      return read_content();
    case State::Head:
      return read_head();
    case State::Object:
      return read_object();
    case State::Tag:
      return read_tag();
    case State::TagValue:
      return read_tag_value();
    case State::Tail:
      return expect(format->after_arguments, State::Head);
    case State::Close:
      return expect(format->close, State::Content);
  }
  return false;
}

bool ReplyParser::enter(State state) {
  state_ = state;
  if (state == State::Content && std::exchange(in_calls_, false)) drop_space_ = true;
  return true;
}

void ReplyParser::skip_space() {
  held_.erase(0, held_.find_first_not_of(kWhiteSpace));
  drop_space_ = held_.empty();
}

void ReplyParser::emit(Kind kind, size_t bytes) {
  append_part(parts_, kind, std::string_view(held_).substr(0, bytes));
  held_.erase(0, bytes);
}

// The bytes that can be neither the marker nor the white space before it.
size_t ReplyParser::decided_before(std::string_view marker) const {
  return std::string_view(held_).substr(0, find_start(held_, marker)).find_last_not_of(kWhiteSpace) + 1;
}

bool ReplyParser::expect(std::string_view pattern, State next) {
  const LooseMatch match = match_loosely(held_, pattern);
  held_.erase(0, match.size);
  return match.result != NotYet && enter(match.result == Yes ? next : State::Content);
}

bool ReplyParser::read_start() {
  const LooseMatch match = match_loosely(held_, kThinkOpen);
  held_.erase(0, match.size);
  drop_space_ = match.result == Yes;
  return match.result != NotYet && enter(match.result == Yes ? State::Reasoning : State::Answer);
}

bool ReplyParser::read_reasoning() {
  emit(Kind::Reasoning, decided_before(kThinkClose));
  const size_t close = held_.find(kThinkClose);
  if (close == std::string::npos) return false;
  held_.erase(0, close + kThinkClose.size());
  drop_space_ = true;
  return enter(State::Answer);
}

bool ReplyParser::read_content() {
  const std::string_view marker = shape_->format ? shape_->format->marker : "";
  emit(Kind::Content, marker.empty() ? held_.size() : decided_before(marker));
  return !marker.empty() && held_.find(marker) != std::string::npos && enter(State::Head);
}

bool ReplyParser::read_head() {
  const ToolFormat& format = *shape_->format;
  const std::string_view text = std::string_view(held_).substr(0, kMaxHeadBytes);
  const std::string brace = format.tags ? "" : "{";
  bool undecided = false;
  for (const ReplyShape::Function& function : shape_->functions) {
    const std::string later = fmt::format("{}{}{}", format.between, function.name, format.after_name);
    for (const std::string& head : in_calls_ ? std::vector{later} : format.heads(function.name)) {
      const LooseMatch match = in_calls_ && format.between.empty() ? LooseMatch() : match_loosely(text, head + brace);
      undecided |= match.result == NotYet && text.size() < kMaxHeadBytes;
      if (match.result != Yes) continue;
      held_.erase(0, match.size);
      append_part(parts_, Kind::Call, function.name);
      append_part(parts_, Kind::Arguments, "{");
      function_ = &function;
      in_calls_ = true;
      depth_ = 1;
      tags_read_ = 0;
      return enter(format.tags ? State::Tag : State::Object);
    }
  }
  if (undecided) return false;
  if (in_calls_) return enter(State::Close);
  emit(Kind::Content, held_.find(format.marker) + format.marker.size());
  return enter(State::Content);
}

bool ReplyParser::read_object() {
  size_t size = 0;
  for (; size < held_.size() && depth_ > 0; ++size) {
    const char byte = held_[size];
    if (!in_string_) depth_ += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    if (byte == '"' && !escaped_) in_string_ = !in_string_;
    escaped_ = in_string_ && byte == '\\' && !escaped_;
  }
  emit(Kind::Arguments, size);
  return depth_ == 0 && enter(State::Tail);
}

bool ReplyParser::read_tag() {
  const grammar::Tags& tags = *shape_->format->tags;
  const LooseMatch open = match_loosely(held_, tags.open);
  if (open.result == No) {
    append_part(parts_, Kind::Arguments, "}");
    return enter(State::Tail);
  }
  const size_t close = held_.find(tags.name_close, open.size);
  if (open.result == NotYet || close == std::string::npos) return false;

  const std::string name = held_.substr(open.size, close - open.size);
  held_.erase(0, close + tags.name_close.size());
  const auto known = function_->parameters.find(name);
  value_types_ = known == function_->parameters.end() ? grammar::kAnyType : known->second;
  append_part(parts_, Kind::Arguments,
              fmt::format("{}\"{}\": {}", tags_read_++ > 0 ? ", " : "", escaped(name),
                          value_types_ == grammar::kString ? "\"" : ""));
  return enter(State::TagValue);
}

// A string goes out as it comes. Any other value waits for its end, which decides its type.
bool ReplyParser::read_tag_value() {
  const std::string_view close = shape_->format->tags->close;
  const size_t size = find_start(held_, close);
  const bool ended = held_.size() - size >= close.size();
  if (!ended && value_types_ != grammar::kString) return false;
  const std::string_view text = std::string_view(held_).substr(0, size);
  append_part(parts_, Kind::Arguments,
              value_types_ == grammar::kString ? escaped(text) + (ended ? "\"" : "") : typed(text, value_types_));
  held_.erase(0, size + (ended ? close.size() : 0));
  return ended && enter(State::Tag);
}

}  // namespace temper
