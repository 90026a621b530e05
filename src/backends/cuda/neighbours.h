#pragma once

#include <algorithm>

#include "ops/plan.h"

namespace temper::cuda {

// Whether `out`, which `op` writes, is scratch that only the next of the plan's operators reads, as its `input`.
inline bool only_feeds(const Plan& plan, const Op& op, const Value& out, const Value& input) {
  const auto is_out = [&](const Value& value) { return value.tensor == out.tensor; };
  return is_out(input) && input.shape == out.shape && plan.tensor(out).storage == Storage::Scratch &&
         std::none_of(&op + 2, &plan.ops().back() + 1,
                      [&](const Op& later) { return std::ranges::any_of(later.operands().reads, is_out); });
}

}  // namespace temper::cuda
