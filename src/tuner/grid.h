#pragma once

// The problems that sweeps and the cliff finder time.

#include <span>
#include <string>
#include <vector>

#include "tuner/case.h"

namespace temper::tune {

// Problems that differ along one axis, from the smallest up. They share their weights, which are slow to make.
struct Walk {
  struct Stop {
    int64_t size;
    Case source;
  };
  std::string title;  // "linear decode Q4_K outputs=4096 inputs=4096"
  std::string axis;
  std::vector<Stop> stops;
};

// The walks that matter most come first, so that a budget cuts off the least. Both throw if nothing matches; with
// `filter.quick` they give a few small problems.
std::vector<Walk> sweep_walks(const CaseFilter& filter);
std::vector<Walk> cliff_walks(const CaseFilter& filter);

// The shapes of a model's operators, at every width and depth. `filter.quick` takes a few small widths.
std::vector<Walk> model_walks(std::span<const Op> ops, const CaseFilter& filter);

}  // namespace temper::tune
