#include "engine/generator.h"

#include <algorithm>
#include <cmath>

namespace temper {
namespace {

double seconds(std::chrono::steady_clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

// A drafter's draws are only guesses: nobody is told of them, and its vocabulary may be padded less.
Sampler draft_sampler_for(SamplingOptions sampling, int64_t vocabulary) {
  sampling.on_logprobs = nullptr;
  sampling.top_logprobs = 0;
  std::erase_if(sampling.logit_bias, [&](const auto& bias) { return bias.first >= vocabulary; });
  return {std::move(sampling), vocabulary};
}

}  // namespace

double Generation::prompt_tokens_per_second() const {
  return prompt_seconds > 0 ? static_cast<double>(prompt_tokens) / prompt_seconds : 0;
}

double Generation::decode_tokens_per_second() const {
  return decode_seconds > 0 ? static_cast<double>(tokens.size() - 1) / decode_seconds : 0;
}

struct Generator::Completion : Job {
  RequestId id = 0;
  int number = 0;
  std::shared_ptr<const Request> request;
  std::optional<Sampler> own_sampler;
  std::optional<Sampler> own_draft_sampler;
  std::optional<Detokenizer> detokenizer;
  Generation result;  // Has the tokens that were delivered.
  std::optional<Clock::time_point> started, first_token, last_token;

  void fail(std::string_view why) {
    finish = Finish::Failed;
    result.error = why;
  }
};

Generator::Generator(Engine& engine, const Tokenizer* tokenizer, Drafter* drafter, const GeneratorOptions& options)
    : engine_(engine),
      tokenizer_(tokenizer),
      options_(options),
      scheduler_(engine.pages(), {.context = engine.options().context,
                                  .prompt_rows = engine.options().chunk_rows,
                                  .sequences = options.sequences,
                                  .cached_sequences = options.cached_sequences}) {
  if (drafter != nullptr) speculator_.emplace(*drafter, engine.cost(RowKind::Decode, 1, 1, 1));
}

Generator::~Generator() {
  if (!speculator_) return;
  for (const auto& completion : completions_) speculator_->forget(*completion);
}

RequestId Generator::submit(Request request) {
  require(request.completions > 0, "a request needs at least one completion");
  if (!request.adapters) request.adapters = engine_.options().adapters;
  engine_.require_known(request.prompt, *request.adapters);
  if (tokenizer_ != nullptr && request.ignore_eos) {
    for (const Token token : tokenizer_->end_tokens()) {
      if (token < engine_.model().vocabulary()) request.sampling.logit_bias[token] = -INFINITY;
    }
  }

  const auto shared = std::make_shared<const Request>(std::move(request));
  std::vector<std::unique_ptr<Completion>> started(shared->completions);
  for (int number = 0; number < shared->completions; ++number) started[number] = start(shared, number);
  for (std::unique_ptr<Completion>& completion : started) {
    scheduler_.submit(*completion);  // It refuses the first, or none.
    completions_.push_back(std::move(completion));
  }
  return next_id_++;
}

std::unique_ptr<Generator::Completion> Generator::start(const std::shared_ptr<const Request>& request,
                                                        int number) const {
  auto completion = std::make_unique<Completion>();
  completion->id = next_id_;
  completion->number = number;
  completion->request = request;
  completion->tokens = request->prompt;
  completion->adapters = *request->adapters;
  completion->max_tokens = request->max_tokens;
  completion->reuse_prefix = request->reuse_prefix;
  completion->draft_bounds = speculator_ ? request->draft_bounds.value_or(options_.draft_bounds) : DraftBounds{0, 0};
  if (tokenizer_ != nullptr) {
    completion->end_tokens = tokenizer_->end_tokens();
    completion->detokenizer.emplace(*tokenizer_, request->text);
  }

  SamplingOptions sampling = request->sampling;
  sampling.seed += number;
  if (request->prepare) request->prepare(number, sampling);
  completion->sampler = &completion->own_sampler.emplace(sampling, engine_.model().vocabulary());
  if (speculator_) {
    completion->draft_sampler =
        &completion->own_draft_sampler.emplace(draft_sampler_for(std::move(sampling), speculator_->vocabulary()));
  }
  return completion;
}

void Generator::cancel(RequestId id) {
  for (const auto& completion : completions_) {
    if (completion->id == id && completion->finish == Finish::NotYet) completion->finish = Finish::Cancelled;
  }
}

void Generator::step() {
  finish_ended();
  if (idle()) return;
  run_batch();
  if (!options_.overlap) deliver_all();
  finish_ended();
}

void Generator::run_batch() {
  const std::span<Job* const> jobs = scheduler_.plan();
  if (jobs.empty()) return;
  const Clock::time_point start = Clock::now();
  try {
    if (speculator_) speculator_->draft(jobs);
    const Clock::time_point drafted = speculator_ ? Clock::now() : start;
    scheduler_.accept(engine_.step(scheduler_.entries(), {}, [this] { deliver_all(); }));
    const Clock::time_point end = Clock::now();
    if (speculator_) speculator_->learn(jobs, seconds(end - drafted));

    ++totals_.steps;
    totals_.draft_seconds += seconds(drafted - start);
    for (Job* job : jobs) {
      auto& completion = static_cast<Completion&>(*job);
      if (!completion.started) completion.started = start;
      if (completion.generated().empty()) continue;
      if (!completion.first_token) completion.first_token = end;
      completion.last_token = end;
    }
  } catch (const std::exception& error) {
    for (Job* job : jobs) static_cast<Completion*>(job)->fail(error.what());
  }
}

void Generator::deliver_all() {
  // NOLINTNEXTLINE(modernize-loop-convert): a callback may submit.
  for (size_t i = 0; i < completions_.size(); ++i) deliver(*completions_[i]);
}

void Generator::deliver(Completion& completion) const {
  Generation& result = completion.result;
  const auto cut_off = [&] {
    return completion.finish == Finish::StopString || completion.finish == Finish::Cancelled ||
           completion.finish == Finish::Failed;
  };
  try {
    while (result.tokens.size() < completion.generated().size() && !cut_off()) {
      const Token token = result.tokens.emplace_back(completion.generated()[result.tokens.size()]);
      const bool last = completion.finish != Finish::NotYet && result.tokens.size() == completion.generated().size();
      std::string text;
      if (std::optional<Detokenizer>& detokenizer = completion.detokenizer) {
        if (!last || completion.finish != Finish::EndToken) text = detokenizer->push(token);
        if (last) text += detokenizer->finish();
        if (detokenizer->stopped()) {
          completion.finish = Finish::StopString;
          result.stop_string = *detokenizer->stopped_at();
        }
      }
      result.text += text;
      if (completion.request->on_token) completion.request->on_token(completion.number, token, text);
    }
  } catch (const std::exception& error) {
    completion.fail(error.what());
  }
}

void Generator::finish_ended() {
  const auto has_ended = [](const auto& completion) { return completion->finish != Finish::NotYet; };
  // From the start each time, since a callback may cancel any of them.
  for (auto found = std::ranges::find_if(completions_, has_ended); found != completions_.end();
       found = std::ranges::find_if(completions_, has_ended)) {
    const std::unique_ptr<Completion> ended = std::move(*found);
    completions_.erase(found);
    finish(*ended);
  }
}

void Generator::finish(Completion& completion) {
  if (speculator_) speculator_->forget(completion);
  scheduler_.retire(completion);
  deliver(completion);

  Generation& result = completion.result;
  result.finish = completion.finish;
  result.reused_tokens = std::max<int64_t>(completion.reused, 0);
  result.prompt_tokens = completion.prompt_length - result.reused_tokens;
  result.drafted_tokens = completion.drafted;
  result.accepted_tokens = completion.accepted;
  if (completion.first_token) {
    result.prompt_seconds = seconds(*completion.first_token - *completion.started);
    result.decode_seconds = seconds(*completion.last_token - *completion.first_token);
    totals_.reused_tokens += result.reused_tokens;
    totals_.prompt_tokens += result.prompt_tokens;
  }
  totals_.generated_tokens += std::ssize(result.tokens);
  totals_.drafted_tokens += result.drafted_tokens;
  totals_.accepted_tokens += result.accepted_tokens;
  totals_.prompt_seconds += result.prompt_seconds;
  totals_.decode_seconds += result.decode_seconds;
  if (completion.request->on_finish) completion.request->on_finish(completion.number, result);
}

GeneratorStatistics Generator::statistics() const {
  GeneratorStatistics now = totals_;
  now.running = std::ranges::count_if(scheduler_.jobs(), [](const Job* job) { return job->rows > 0; });
  now.waiting = std::ssize(scheduler_.jobs()) - now.running;
  now.pages_in_use = scheduler_.pages_in_use();
  now.free_pages = engine_.pages().free_pages();
  now.cached_pages = engine_.pages().capacity() - now.free_pages - now.pages_in_use;
  now.preemptions = scheduler_.preemptions();
  return now;
}

Generation generate(Generator& generator, Request request, const std::function<bool()>& interrupted) {
  TEMPER_ASSERT(request.completions == 1);
  std::optional<Generation> result;
  request.on_finish = [&](int, const Generation& generation) { result = generation; };
  const RequestId id = generator.submit(std::move(request));
  while (!result) {
    generator.step();
    if (interrupted && interrupted()) generator.cancel(id);
  }
  require(result->finish != Finish::Failed, "{}", result->error);
  return std::move(*result);
}

}  // namespace temper
