#pragma once

#include <span>
#include <vector>

#include "engine/engine.h"

namespace temper {

// Each of `sequences` starts with `depth` tokens in the cache and gains `tokens` more: as one prompt, or one a step.
struct BenchTask {
  RowKind kind = RowKind::Prompt;
  int64_t tokens = 0;
  int64_t depth = 0;
  int64_t sequences = 1;

  int64_t context() const { return sequences * pages_for(depth + tokens) * kPageTokens; }
};

struct Speed {
  double mean = 0;  // Tokens a second, over all sequences.
  double deviation = 0;
};

Speed summarize(std::span<const double> speeds);

// Fills the cache to its depth by a real prefill of random tokens. The warm-up is one whole untimed repetition, so
// that every plan has been compiled and every page committed. Tokens are drawn with the default sampling options.
Speed measure_speed(Engine& engine, const BenchTask& task, int repetitions, bool warm_up);

// The tokens a second at which the device's bandwidth or its arithmetic, whichever binds, would be fully used.
// Infinite for a device that states no limits.
double speed_limit(const Engine& engine, const BenchTask& task, const Limits& limits);

// The same tokens for the same seed, on every machine.
std::vector<Token> random_tokens(int64_t count, int64_t vocabulary, uint32_t seed);

}  // namespace temper
