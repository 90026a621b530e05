#include "engine/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

namespace temper {
namespace {

class Trial {
 public:
  Trial(Engine& engine, const BenchTask& task)
      : engine_(engine),
        workload_(task),
        sampler_({}, engine.model().vocabulary()),
        length_(task.depth + task.tokens),
        text_(random_tokens(task.sequences * length_, engine.model().vocabulary(), 1)),
        latest_(task.sequences) {
    sequences_.reserve(task.sequences);
    for (int64_t i = 0; i < task.sequences; ++i) {
      Sequence& sequence = sequences_.emplace_back(engine.new_sequence());
      const std::span<const Token> text = std::span(text_).subspan(i * length_, length_);
      latest_[i] = text[task.depth];
      const std::span<const Token> fed = decodes() ? std::span(&latest_[i], 1) : text.subspan(task.depth);
      entries_.push_back({.sequence = &sequence, .tokens = fed, .kind = task.kind, .sampler = &sampler_});
    }
  }

  double tokens_per_second() {
    go_to_depth();
    const auto start = std::chrono::steady_clock::now();
    for (int64_t steps = decodes() ? workload_.tokens : 1; steps > 0; --steps) {
      std::ranges::copy(engine_.step(entries_), latest_.begin());
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    return static_cast<double>(workload_.sequences * workload_.tokens) / seconds.count();
  }

 private:
  bool decodes() const { return workload_.kind == RowKind::Decode; }

  // A recurrent sequence cannot be cut back, and is filled again.
  void go_to_depth() {
    for (int64_t i = 0; i < workload_.sequences; ++i) {
      Sequence& sequence = sequences_[i];
      sequence.truncate(workload_.depth);
      const auto missing = std::span(text_).subspan(i * length_, workload_.depth).subspan(sequence.length());
      if (!missing.empty()) engine_.step({&sequence, missing, RowKind::Prompt});
    }
  }

  Engine& engine_;
  BenchTask workload_;
  Sampler sampler_;
  int64_t length_;
  std::vector<Token> text_;    // [sequences, length]
  std::vector<Token> latest_;  // Each sequence's last drawn token.
  std::vector<Sequence> sequences_;
  std::vector<StepEntry> entries_;
};

}  // namespace

Speed summarize(std::span<const double> speeds) {
  const auto count = static_cast<double>(speeds.size());
  const double mean = std::accumulate(speeds.begin(), speeds.end(), 0.0) / count;
  double squares = 0;
  for (const double speed : speeds) squares += (speed - mean) * (speed - mean);
  return {.mean = mean, .deviation = std::sqrt(squares / std::max(count - 1, 1.0))};
}

Speed measure_speed(Engine& engine, const BenchTask& task, int repetitions, bool warm_up) {
  Trial trial(engine, task);
  if (warm_up) trial.tokens_per_second();
  std::vector<double> speeds(repetitions);
  for (double& speed : speeds) speed = trial.tokens_per_second();
  return summarize(speeds);
}

double speed_limit(const Engine& engine, const BenchTask& task, const Limits& limits) {
  if (limits.read_bytes_per_second <= 0 || limits.flops_per_second <= 0) return INFINITY;
  // Cost is linear in the length of the cache, so the middle decode step stands for all of them.
  const int64_t rows = task.kind == RowKind::Decode ? 1 : task.tokens;
  const int64_t kv_length = task.depth + (task.kind == RowKind::Decode ? task.tokens / 2 + 1 : rows);
  const int64_t sequences = std::min(task.sequences, kSliceOutputs);
  const Cost cost = engine.cost(task.kind, sequences, rows, kv_length);
  const double seconds = std::max(cost.bytes / limits.read_bytes_per_second, cost.flops / limits.flops_per_second);
  return static_cast<double>(sequences * rows) / seconds;
}

std::vector<Token> random_tokens(int64_t count, int64_t vocabulary, uint32_t seed) {
  std::vector<Token> tokens(count);
  for (int32_t i = 0; i < count; ++i) {
    tokens[i] = static_cast<Token>(uniform_noise(seed, i, 0) * static_cast<double>(vocabulary));
  }
  return tokens;
}

}  // namespace temper
