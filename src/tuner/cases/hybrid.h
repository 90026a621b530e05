#pragma once

// The suites of the operators that hybrid models add.

#include "ops/delta_net.h"
#include "tuner/cases/suites.h"

namespace temper {

struct DeltaNetSpec {
  RowKind row_kind = RowKind::Prompt;
  DeltaShape shape;
  std::vector<int> rows;  // Of each sequence.
  int padding_rows = 0;
  float fastest_rate = 2;  // The heads' rates of decay are spread from a thousandth of this up to it.
};

// Qwen3.5-0.8B, Qwen3.6-35B-A3B and Qwen3.6-27B.
inline constexpr DeltaShape kDeltaShapes[] = {{16, 16, 128, 128}, {16, 32, 128, 128}, {16, 48, 128, 128}};

Case make_case(const DeltaNetSpec& spec);

void add_delta_net_checks(Cases& cases);
void add_gate_checks(Cases& cases);
void add_scatter_checks(Cases& cases);

void add_delta_net_benchmarks(Cases& cases);
void add_gate_benchmarks(Cases& cases);
void add_scatter_benchmarks(Cases& cases);

}  // namespace temper
