#pragma once

// The suites of the operators that hybrid models add.

#include "tuner/cases/suites.h"

namespace temper {

void add_delta_net_checks(Cases& cases);
void add_gate_checks(Cases& cases);
void add_scatter_checks(Cases& cases);

void add_delta_net_benchmarks(Cases& cases);
void add_gate_benchmarks(Cases& cases);
void add_scatter_benchmarks(Cases& cases);

}  // namespace temper
