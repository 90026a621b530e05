#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/workload.h"

namespace temper {

// One problem for one operator, to check or to time.
struct Case {
  std::string_view op;  // Whose configurations are tried. Other operators in the workload get the cost model's choice.
  std::string name;     // "decode Q4_K gated rows=8 outputs=14336 inputs=4096"
  RowKind row_kind = RowKind::Prompt;
  std::function<void(Workload&)> record;
  bool quick = true;  // Small enough for a sanitizer or an emulator.

  std::string title() const;  // The operator, then the name.
  uint64_t seed() const;      // From the title, so that a case is the same under any filter.
};

struct CaseFilter {
  std::string op;    // Empty for all.
  std::string text;  // Words that must all be in the title; alternatives are separated by commas.
  bool quick = false;
};

// Both throw if nothing matches.
std::vector<Case> check_cases(const CaseFilter& filter = {});
std::vector<Case> bench_cases(const CaseFilter& filter = {});

}  // namespace temper
