#include "engine/speculation/draft_benchmark.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "core/median.h"

namespace temper {
namespace {

using Prompts = std::vector<std::vector<Token>>;

constexpr int kTimedSteps = 21;
constexpr int64_t kTimedTokens = kTimedSteps * (kVerifiedRows + 1);

// Sequences differ in their first token, so that they share no page.
Prompts make_prompts(const BenchTask& task, std::span<const Token> text, int64_t vocabulary) {
  const std::span<const Token> end = text.last(std::min<size_t>(text.size(), task.depth));
  Prompts prompts;
  for (uint32_t i = 0; i < task.sequences; ++i) {
    std::vector<Token>& prompt = prompts.emplace_back(random_tokens(task.depth, vocabulary, i));
    std::ranges::copy_backward(end, prompt.end());
    if (i > 0) prompt[0] = static_cast<Token>((prompts[0][0] + i) % vocabulary);
  }
  return prompts;
}

void time_steps(Engine& engine, const Prompts& prompts, const SamplingOptions& sampling, DraftingSpeed& speed) {
  const int64_t vocabulary = engine.model().vocabulary();
  const Sampler sampler(sampling, vocabulary);
  std::deque<Sequence> sequences;
  for (const std::vector<Token>& prompt : prompts) {
    engine.step({&sequences.emplace_back(engine.new_sequence()), prompt, RowKind::Prompt});
  }
  const auto time = [&](int64_t rows, uint32_t seed) {
    const std::vector<Token> tokens = random_tokens(rows * std::ssize(sequences), vocabulary, seed);
    std::vector<StepEntry> entries;
    for (Sequence& sequence : sequences) {
      const std::span<const Token> own = std::span(tokens).subspan(rows * entries.size(), rows);
      entries.push_back({.sequence = &sequence, .tokens = own, .outputs = rows, .sampler = &sampler});
    }
    const auto start = std::chrono::steady_clock::now();
    engine.step(entries);
    for (Sequence& sequence : sequences) sequence.truncate(sequence.length() - rows + 1);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::vector<double> plain(kTimedSteps);
  std::vector<double> verifying(kTimedSteps);
  for (int i = 0; i < kTimedSteps; ++i) plain[i] = time(1, i);
  for (int i = 0; i < kTimedSteps; ++i) verifying[i] = time(kVerifiedRows, i);
  speed.step_seconds = median(plain);
  speed.verify_seconds = median(verifying);
}

struct Round {
  std::vector<Generation> replies;
  std::vector<double> draft_seconds;  // Of each step.

  double tokens_per_second() const {
    double total = 0;
    for (const Generation& reply : replies) total += reply.decode_tokens_per_second();
    return total;
  }
};

Round generate_all(Generator& generator, const Prompts& prompts, Request request) {
  Round round{.replies = std::vector<Generation>(prompts.size())};
  for (size_t i = 0; i < prompts.size(); ++i) {
    request.prompt = prompts[i];
    request.on_finish = [&round, i](int, const Generation& reply) { round.replies[i] = reply; };
    generator.submit(request);
  }
  for (double before = generator.statistics().draft_seconds; !generator.idle();) {
    generator.step();
    round.draft_seconds.push_back(generator.statistics().draft_seconds - before);
    before += round.draft_seconds.back();
  }
  for (const Generation& reply : round.replies) require(reply.finish != Finish::Failed, "{}", reply.error);
  return round;
}

}  // namespace

int64_t drafting_context(const BenchTask& task) {
  // The spare pages keep a prompt in the prefix cache while it is being continued.
  return BenchTask{task.kind, std::max(task.tokens + 1, kTimedTokens) + 2 * kPageTokens, task.depth, task.sequences}
      .context();
}

DraftingSpeed measure_drafting(Engine& engine, Generator& generator, const BenchTask& task, std::span<const Token> text,
                               const SamplingOptions& sampling, int repetitions, bool warm_up) {
  const Prompts prompts = make_prompts(task, text, engine.model().vocabulary());
  DraftingSpeed speed;
  time_steps(engine, prompts, sampling, speed);

  // Every timed round then finds the same cache. The first token is the prompt's, and is not timed.
  generate_all(generator, prompts, {.sampling = sampling, .max_tokens = 1});
  const Request drafting{.sampling = sampling, .max_tokens = task.tokens + 1};
  Request plain = drafting;
  plain.draft_bounds = {0, 0};
  if (warm_up) generate_all(generator, prompts, drafting);
  std::vector<double> plain_speeds;
  std::vector<double> drafted_speeds;
  for (int repetition = 0; repetition < repetitions; ++repetition) {
    const Round without = generate_all(generator, prompts, plain);
    const Round with = generate_all(generator, prompts, drafting);
    plain_speeds.push_back(without.tokens_per_second());
    drafted_speeds.push_back(with.tokens_per_second());
    for (size_t i = 0; i < prompts.size(); ++i) {
      require(with.replies[i].tokens == without.replies[i].tokens, "drafting has changed the reply");
      speed.drafted_tokens += with.replies[i].drafted_tokens;
      speed.accepted_tokens += with.replies[i].accepted_tokens;
    }
  }
  speed.plain = summarize(plain_speeds);
  speed.drafted = summarize(drafted_speeds);

  constexpr int kDrafts = kVerifiedRows - 1;
  const Request forced{.sampling = sampling, .max_tokens = 2 * kTimedSteps, .draft_bounds = {{kDrafts, kDrafts}}};
  speed.draft_seconds = median(generate_all(generator, prompts, forced).draft_seconds) / kDrafts;
  return speed;
}

}  // namespace temper
