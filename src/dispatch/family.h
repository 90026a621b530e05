#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/op.h"

namespace temper {

// A value for each of a family's parameters, in their order; the rest are zero.
using Config = std::array<int, 6>;

struct Parameter {
  std::string_view name;
  std::vector<int> values;
};

// One way to run an operator on one device, with its configuration space.
struct KernelFamily {
  std::string_view op;
  std::string_view name;
  int version = 1;  // Raised when a change outdates the family's timings.
  std::vector<Parameter> parameters;
  // For decode rows, all legal configurations of all of an operator's families give the same bits.
  std::function<bool(const Op&, const Config&)> legal = [](const Op&, const Config&) { return true; };
  // The cost model: a rough time in microseconds, for a legal configuration.
  std::function<double(const Op&, const Config&)> estimate = [](const Op&, const Config&) { return 0.0; };
};

struct Choice {
  const KernelFamily* family = nullptr;
  Config config{};

  std::string str() const;  // "tiled(tokens=128, stages=4)"
  bool operator==(const Choice&) const = default;
};

using Families = std::span<const KernelFamily* const>;

// Every legal configuration of these families, in a fixed order.
std::vector<Choice> candidates(const Op& op, Families families);

// `linear decode Q4_K rows=1 outputs=4096 inputs=4096`
std::string describe(const Op& op);

}  // namespace temper
