#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace temper {

struct InvarianceCase {
  std::string name;     // "at depth 57, among 17 sequences"
  std::string failure;  // Empty if it passed.
};

// Prompt lengths from which the 16 compared rows cross a page, and each of the first two bounds of plans.
constexpr int64_t kShallowDepth = 57;
constexpr int64_t kDeepDepths[] = {249, 1017};

// The context that the check needs.
int64_t invariance_context(std::span<const int64_t> depths);
int64_t invariance_states(std::span<const int64_t> depths);

// Checks that from the same cache a decode row's logits have the same bits alone, among other sequences, beside a
// prefill chunk, and within a run of drafted tokens. It does so for a sequence of each depth.
std::vector<InvarianceCase> check_invariance(Engine& engine, std::span<const int64_t> depths);

}  // namespace temper
