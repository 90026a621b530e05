#include "server/task.h"

#include <chrono>
#include <map>
#include <utility>

#include "server/answer.h"
#include "server/responses.h"

namespace temper::server {
namespace {

using Clock = std::chrono::steady_clock;

// The engine thread's half of a request. It does no more for a token than must be done before the next is drawn.
class Task : public std::enable_shared_from_this<Task> {
 public:
  Task(Order order, const Service& service, HttpServer& http, std::shared_ptr<Answer> answer)
      : order_(std::move(order)),
        service_(service),
        http_(http),
        answer_(std::move(answer)),
        choices_(order_.choices()) {}

  void submit(Generator& generator) {
    try {
      for (size_t prompt = 0; prompt < order_.prompts.size(); ++prompt) {
        ids_.push_back(generator.submit(request_for(prompt, generator)));
      }
      http_.post([answer = answer_] { answer->begin(); });
    } catch (const std::exception& error) {
      fail(generator, error_response(error));
    }
  }

  void cancel(Generator& generator) const {
    for (const RequestId id : ids_) generator.cancel(id);
  }

 private:
  struct Choice {
    std::unique_ptr<grammar::Constraint> constraint;
    std::vector<Token> tokens;
    std::map<int64_t, std::vector<TokenLogprob>> logprobs;  // By place in the reply, until that token is final.
    Clock::time_point first_token;
  };

  Request request_for(size_t prompt, Generator& generator) {
    Request request = order_.settings;
    request.prompt = std::move(order_.prompts[prompt]);
    const int first = static_cast<int>(prompt) * request.completions;
    request.prepare = [this, first, length = std::ssize(request.prompt)](int completion, SamplingOptions& sampling) {
      prepare(choices_[first + completion], length, sampling);
    };
    request.on_token = [this, first, &generator](int completion, Token token, std::string_view text) {
      add(generator, first + completion, token, text);
    };
    request.on_finish = [self = shared_from_this(), first, &generator](int completion, const Generation& generation) {
      self->finish(generator, first + completion, generation);
    };
    return request;
  }

  void prepare(Choice& choice, int64_t prompt_length, SamplingOptions& sampling) const {
    if (order_.grammar) {
      sampling.allowed = [this, &choice, prompt_length](std::span<const Token> history) {
        if (!choice.constraint)
          choice.constraint = std::make_unique<grammar::Constraint>(order_.grammar, service_.trie);
        return choice.constraint->allowed(history.subspan(prompt_length));
      };
    }
    if (!order_.style.logprobs) return;
    sampling.on_logprobs = [&choice, prompt_length](int64_t position, const Logprobs& drawn) {
      std::vector<TokenLogprob>& entries = choice.logprobs[position - prompt_length] = {{.logprob = drawn.drawn}};
      for (size_t i = 0; i < drawn.top.size(); ++i) entries.push_back({drawn.top_tokens[i], drawn.top[i]});
    };
  }

  void add(Generator& generator, int index, Token token, std::string_view text) {
    Choice& choice = choices_[index];
    const Clock::time_point now = Clock::now();
    if (choice.tokens.empty()) choice.first_token = now;
    auto logprobs = choice.logprobs.extract(std::ssize(choice.tokens));
    choice.tokens.push_back(token);
    if (choice.constraint && !choice.constraint->admits(choice.tokens)) {
      return fail(generator,
                  error_response(400, choice.constraint->exhausted()
                                          ? "the JSON schema cannot be enforced: it is too ambiguous"
                                          : "'logit_bias' or 'ignore_eos' bans every token that the schema allows"));
    }

    DrawnToken drawn{.text = std::string(text),
                     .count = std::ssize(choice.tokens),
                     .seconds = std::chrono::duration<double>(now - choice.first_token).count()};
    if (logprobs && !service_.tokenizer.is_end(token)) {
      drawn.logprobs = std::move(logprobs.mapped());
      drawn.logprobs.front().token = token;
    }
    http_.post([answer = answer_, index, drawn = std::move(drawn)] { answer->add(index, drawn); });
  }

  void finish(Generator& generator, int index, const Generation& generation) {
    choices_[index] = {};
    if (generation.finish == Finish::Cancelled) return;
    if (generation.finish == Finish::Failed) return fail(generator, error_response(500, generation.error));
    http_.post([answer = answer_, index, generation] { answer->finish(index, generation); });
  }

  void fail(Generator& generator, HttpResponse error) {
    cancel(generator);
    http_.post([answer = answer_, error = std::move(error)] { answer->fail(error); });
  }

  Order order_;
  const Service& service_;
  HttpServer& http_;
  std::shared_ptr<Answer> answer_;  // Only to be passed to its own thread.
  std::vector<Choice> choices_;
  std::vector<RequestId> ids_;
};

}  // namespace

void start_task(Order order, const Service& service, EngineThread& engine, HttpServer& http,
                const std::shared_ptr<Exchange>& exchange, std::shared_ptr<void> place) {
  const auto answer = std::make_shared<Answer>(service, order, exchange, std::move(place));
  const auto task = std::make_shared<Task>(std::move(order), service, http, answer);
  engine.post([task](Generator& generator) { task->submit(generator); });
  exchange->on_abort([task, answer, &engine] {
    engine.post([task](Generator& generator) { task->cancel(generator); });
    answer->fail(error_response(503, "the server is shutting down"));
  });
}

}  // namespace temper::server
