#pragma once

#include <span>

#include "engine/benchmark.h"
#include "engine/generator.h"

namespace temper {

constexpr int kVerifiedRows = 4;  // Of the step whose cost is reported: a token and three drafts.

struct DraftingSpeed {
  Speed plain;
  Speed drafted;
  int64_t drafted_tokens = 0;  // Over all repetitions.
  int64_t accepted_tokens = 0;
  // Medians, which do not depend on acceptance.
  double step_seconds = 0;
  double verify_seconds = 0;
  double draft_seconds = 0;  // For one drafted token of each sequence.
};

// The context that measure_drafting needs.
int64_t drafting_context(const BenchTask& task);

// Generates with and without drafts in turn, and throws if the tokens differ. Each prompt is the end of `text`, led by
// random tokens if that is shorter than the task's depth. The generator must be the engine's, and new.
DraftingSpeed measure_drafting(Engine& engine, Generator& generator, const BenchTask& task, std::span<const Token> text,
                               const SamplingOptions& sampling, int repetitions, bool warm_up);

}  // namespace temper
