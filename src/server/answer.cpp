#include "server/answer.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "server/responses.h"

namespace temper::server {
namespace {

using Kind = ReplyPart::Kind;

constexpr float kImpossible = -9999;  // OpenAI's stand-in for minus infinity, which JSON lacks.

std::string random_id(std::string prefix) {
  constexpr std::string_view kLetters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  for (int i = 0; i < 24; ++i) prefix += kLetters[random() % kLetters.size()];
  return prefix;
}

Json timings_of(const Generation& generation) {
  Json timings;
  generation.visit_timings([&](const char* name, auto value) { timings[name] = value; });
  for (const std::string stage : {"prompt", "predicted"}) {
    const double speed = timings[stage + "_per_second"];
    timings[stage + "_per_token_ms"] = speed > 0 ? 1e3 / speed : 0;
  }
  return timings;
}

Json timings_so_far(const DrawnToken& token) {
  return {{"predicted_n", token.count},
          {"predicted_ms", token.seconds * 1e3},
          {"predicted_per_second", token.seconds > 0 ? static_cast<double>(token.count - 1) / token.seconds : 0}};
}

Json finish_reason(Finish finish, bool called) {
  if (finish == Finish::NotYet) return nullptr;
  return finish == Finish::Length || finish == Finish::ContextFull ? "length" : called ? "tool_calls" : "stop";
}

void append(Json& text, const std::string& more) {
  if (text.is_null()) text = "";
  text.get_ref<std::string&>() += more;
}

Json describe(const TokenLogprob& entry, const Tokenizer& tokenizer) {
  const std::string_view piece = tokenizer.piece(entry.token);
  return {{"id", entry.token},
          {"token", piece},
          {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())},
          {"logprob", std::fmax(entry.logprob, kImpossible)}};
}

}  // namespace

Answer::Answer(const Service& service, const Order& order, std::shared_ptr<Exchange> exchange,
               std::shared_ptr<void> place)
    : service_(service),
      style_(order.style),
      completions_(order.settings.completions),
      exchange_(std::move(exchange)),
      place_(std::move(place)),
      id_(random_id(style_.api == Api::Chat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)),
      choices_(order.choices(), {.parser = ReplyParser(style_.shape)}) {}

void Answer::begin() {
  if (!exchange_ || !style_.stream) return;
  streaming_ = true;
  exchange_->begin_events();
  for (size_t index = 0; style_.api == Api::Chat && index < choices_.size(); ++index) {
    const Json delta = {{"role", "assistant"}, {"content", nullptr}};
    send_chunk(Json::array({{{"index", index}, {"delta", delta}, {"finish_reason", nullptr}}}), {});
  }
}

void Answer::add(int index, const DrawnToken& token) {
  if (!exchange_) return;
  Choice& choice = choices_[index];
  for (const auto& [kind, text] : choice.parser.push(token.text)) append_part(choice.parts, kind, text);
  if (!token.logprobs.empty()) choice.tokens.push_back(token);
  if (!streaming_ || (choice.parts.empty() && choice.tokens.empty())) return;
  send_chunk(Json::array({take_choice(index)}),
             style_.timings_per_token ? Json{{"timings", timings_so_far(token)}} : Json());
}

void Answer::finish(int index, Generation generation) {
  if (!exchange_) return;
  Choice& choice = choices_[index];
  for (const auto& [kind, text] : choice.parser.finish()) append_part(choice.parts, kind, text);
  if (streaming_ && !choice.parts.empty()) send_chunk(Json::array({take_choice(index)}), {});
  choice.generation = std::move(generation);
  const bool last = ++finished_ == choices_.size();
  if (streaming_) {
    Json more = {{"timings", timings_of(choice.generation)}};
    if (last && style_.api == Api::Text && !style_.include_usage) more["usage"] = usage();
    send_chunk(Json::array({take_choice(index)}), more);
  }
  if (last) complete();
}

void Answer::complete() {
  const Json totals = {{"usage", usage()}, {"timings", timings_of(choices_.front().generation)}};
  if (streaming_ && style_.include_usage) send_chunk(Json::array(), totals);
  const std::shared_ptr<Exchange> exchange = std::exchange(exchange_, nullptr);
  place_.reset();
  if (!exchange) return;
  if (streaming_) {
    exchange->send_event("[DONE]");
    return exchange->end_events();
  }
  Json body = envelope(Json::array());
  for (int index = 0; index < std::ssize(choices_); ++index) body["choices"].push_back(take_choice(index));
  body.update(totals);
  exchange->send(json_response(body));
}

void Answer::fail(const HttpResponse& error) {
  const std::shared_ptr<Exchange> exchange = std::exchange(exchange_, nullptr);
  place_.reset();
  if (!exchange) return;
  if (!streaming_) return exchange->send(error);
  exchange->send_event(error.body);
  exchange->end_events();
}

// Sending can find that the client is gone, and so call fail().
void Answer::send_chunk(Json choices, const Json& more) {
  Json chunk = envelope(std::move(choices));
  if (!more.is_null()) chunk.update(more);
  if (exchange_) exchange_->send_event(to_text(chunk));
}

Json Answer::envelope(Json choices) const {
  Json body;
  body["id"] = id_;
  body["object"] = style_.api == Api::Text ? "text_completion"
                   : streaming_            ? "chat.completion.chunk"
                                           : "chat.completion";
  body["created"] = created_;
  body["model"] = service_.name;
  body["system_fingerprint"] = "temper-" TEMPER_VERSION;
  body["choices"] = std::move(choices);
  return body;
}

Json Answer::take_choice(int index) {
  Choice& choice = choices_[index];
  Json message = take_message(choice);
  Json result;
  result["index"] = index;
  if (style_.api == Api::Text) result["text"] = message.value("content", "");
  if (style_.api == Api::Chat) result[streaming_ ? "delta" : "message"] = std::move(message);
  result["logprobs"] = take_logprobs(choice);
  result["finish_reason"] = finish_reason(choice.generation.finish, choice.calls_sent > 0);
  return result;
}

// A whole message is what its deltas add up to.
Json Answer::take_message(Choice& choice) const {
  Json message = streaming_ ? Json::object() : Json{{"role", "assistant"}, {"content", ""}};
  for (const auto& [kind, text] : std::exchange(choice.parts, {})) {
    if (kind == Kind::Content || kind == Kind::Reasoning) {
      append(message[kind == Kind::Content ? "content" : "reasoning_content"], text);
      continue;
    }
    Json& calls = message["tool_calls"];
    if (kind == Kind::Call) {
      calls.push_back(
          {{"id", random_id("call_")}, {"type", "function"}, {"function", {{"name", text}, {"arguments", ""}}}});
      ++choice.calls_sent;
    } else {
      append((calls.empty() ? calls[0] : calls.back())["function"]["arguments"], text);
    }
    if (streaming_) calls.back()["index"] = choice.calls_sent - 1;
  }
  return message;
}

// For the older API there is OpenAI's form of columns, besides the list that llama.cpp gives for both.
Json Answer::take_logprobs(Choice& choice) const {
  if (!style_.logprobs || (streaming_ && choice.tokens.empty())) return nullptr;
  Json result = {{"content", Json::array()}};
  for (const DrawnToken& token : std::exchange(choice.tokens, {})) {
    Json entry = describe(token.logprobs.front(), service_.tokenizer);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& other : std::span(token.logprobs).subspan(1))
      top.push_back(describe(other, service_.tokenizer));
    if (style_.api == Api::Text) {
      Json by_text = Json::object();
      for (const Json& other : top) by_text.emplace(other["token"].get<std::string>(), Json(other["logprob"]));
      result["tokens"].push_back(entry["token"]);
      result["token_logprobs"].push_back(entry["logprob"]);
      result["top_logprobs"].push_back(std::move(by_text));
      result["text_offset"].push_back(choice.characters_sent);
      choice.characters_sent += std::ranges::count_if(token.text, [](char byte) { return (byte & 0xC0) != 0x80; });
    }
    result["content"].push_back(std::move(entry));
  }
  return result;
}

// A prompt counts once, however many choices it has.
Json Answer::usage() const {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t generated = 0;
  for (size_t index = 0; index < choices_.size(); ++index) {
    const Generation& generation = choices_[index].generation;
    generated += std::ssize(generation.tokens);
    if (index % completions_ != 0) continue;
    prompt += generation.reused_tokens + generation.prompt_tokens;
    cached += generation.reused_tokens;
  }
  return {{"prompt_tokens", prompt},
          {"completion_tokens", generated},
          {"total_tokens", prompt + generated},
          {"prompt_tokens_details", {{"cached_tokens", cached}}}};
}

}  // namespace temper::server
