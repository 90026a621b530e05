#pragma once

// The suites of the three operators of a mixture of experts.

#include <optional>

#include "ops/route.h"
#include "tuner/cases/suites.h"

namespace temper {

struct RouteSpec {
  // Tied logits are small integers. Hostile rows hold NaN or are all zero, as padding may.
  enum class Rows { Random, Tied, Hostile };
  RowKind row_kind = RowKind::Prompt;
  RoutingRule rule;
  int64_t rows = 0;
  int64_t experts = 0;
  int64_t width = 0;
  bool bias = false;
  Rows contents = Rows::Random;
  bool after_norm = false;  // Which invites fusion.
};

struct ExpertsSpec {
  // Both is ExpertsDown on what ExpertsUp wrote, which invites fusion.
  enum class Product { Up, Down, Both };
  Product product = Product::Up;
  RowKind row_kind = RowKind::Prompt;
  DType format = DType::F32;
  int64_t rows = 0;
  int used = 0;
  int experts = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
  std::optional<DType> gate_format;  // Where it differs.
  bool residual = true;
  bool slab_each = false;  // One for each expert.
  bool crowded = false;    // Every row picks the same experts.
};

Case make_case(const RouteSpec& spec);
Case make_case(const ExpertsSpec& spec);

void add_route_checks(Cases& cases);
void add_experts_up_checks(Cases& cases);
void add_experts_down_checks(Cases& cases);

void add_route_benchmarks(Cases& cases);
void add_experts_up_benchmarks(Cases& cases);
void add_experts_down_benchmarks(Cases& cases);

}  // namespace temper
