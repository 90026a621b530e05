#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/plan.h"

namespace temper {

// A block of scratch memory, and the first and last operators that touch it.
struct Lifetime {
  int64_t bytes = 0;
  int first_op = 0;
  int last_op = 0;
};

// One entry for each of the plan's tensors; those that are not scratch take no bytes.
std::vector<Lifetime> scratch_lifetimes(const Plan& plan);

struct ScratchLayout {
  std::vector<int64_t> offsets;  // Multiples of 256, one for each block.
  int64_t bytes = 0;
};

// Lets blocks share memory where their lifetimes do not meet.
ScratchLayout lay_out_scratch(std::span<const Lifetime> blocks);

}  // namespace temper
