#include "engine/generate.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "text/detokenizer.h"

namespace temper {
namespace {

using Clock = std::chrono::steady_clock;

Sampler make_sampler(const GenerateOptions& options, const Tokenizer& tokenizer, int64_t vocabulary) {
  SamplingOptions sampling = options.sampling;
  for (const Token token : tokenizer.end_tokens()) {
    if (options.ignore_eos && token < vocabulary) sampling.logit_bias[token] = -INFINITY;
  }
  return {std::move(sampling), vocabulary};
}

}  // namespace

double Generation::prompt_tokens_per_second() const {
  return prompt_seconds > 0 ? static_cast<double>(prompt_tokens) / prompt_seconds : 0;
}

double Generation::decode_tokens_per_second() const {
  return decode_seconds > 0 ? static_cast<double>(tokens.size() - 1) / decode_seconds : 0;
}

Generation generate(Engine& engine, const Tokenizer& tokenizer, Sequence& sequence, std::vector<Token> prompt,
                    const GenerateOptions& options, const std::function<void(std::string_view)>& on_text) {
  Generation result;
  const auto emit = [&](const std::string& text) {
    result.text += text;
    if (!text.empty()) on_text(text);
  };

  const Sampler sampler = make_sampler(options, tokenizer, engine.model().vocabulary());
  Detokenizer detokenizer(tokenizer, {.stop = options.stop});
  Job job{.sequence = &sequence, .tokens = std::move(prompt), .sampler = &sampler, .max_tokens = options.max_tokens};
  Clock::time_point mark = Clock::now();
  job.on_token = [&](Token token) {
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> elapsed = now - std::exchange(mark, now);
    (result.tokens.empty() ? result.prompt_seconds : result.decode_seconds) += elapsed.count();
    result.tokens.push_back(token);
    if (tokenizer.is_end(token)) return false;
    emit(detokenizer.push(token));
    return !detokenizer.stopped();
  };

  Scheduler scheduler(engine.pages(),
                      {.context = engine.options().context, .prompt_rows = engine.options().chunk_rows});
  scheduler.submit(job);
  while (!scheduler.idle()) {
    scheduler.accept(engine.step(scheduler.next_step()));
    if (options.cancel && *options.cancel) scheduler.cancel(job);
  }
  emit(detokenizer.finish());
  result.finish = job.finish;
  result.reused_tokens = job.reused;
  result.prompt_tokens = job.prompt_length - job.reused;
  return result;
}

}  // namespace temper
