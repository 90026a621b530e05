#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/http.h"
#include "server/order.h"

namespace temper::server {

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

struct DrawnToken {
  std::string text;                    // That it makes final.
  std::vector<TokenLogprob> logprobs;  // Its own, and then the likeliest tokens'. Empty unless they are wanted.
  int64_t count = 0;                   // Of its choice's tokens so far.
  double seconds = 0;                  // Since the first of them.
};

// Writes the answer to a request for completions in OpenAI's form, as a stream or all at once. It belongs to the HTTP
// server's thread. After a failure it ignores the rest.
class Answer {
 public:
  // `place` is held until every choice has finished, or the request has failed.
  Answer(const Service& service, const Order& order, std::shared_ptr<Exchange> exchange, std::shared_ptr<void> place);

  void begin();
  void add(int choice, const DrawnToken& token);
  void finish(int choice, Generation generation);
  void fail(const HttpResponse& error);

 private:
  struct Choice {
    ReplyParser parser;
    std::vector<ReplyPart> parts;  // These two hold what has not been sent.
    std::vector<DrawnToken> tokens;
    int calls_sent = 0;
    int64_t characters_sent = 0;
    Generation generation;
  };

  void send_chunk(Json choices, const Json& more);
  Json envelope(Json choices) const;
  Json take_choice(int index);
  Json take_message(Choice& choice) const;
  Json take_logprobs(Choice& choice) const;
  Json usage() const;
  void complete();

  const Service& service_;
  AnswerStyle style_;
  int completions_;                     // Of each prompt.
  std::shared_ptr<Exchange> exchange_;  // Null once it has been answered.
  std::shared_ptr<void> place_;
  std::string id_;
  int64_t created_;
  std::vector<Choice> choices_;
  size_t finished_ = 0;
  bool streaming_ = false;
};

}  // namespace temper::server
