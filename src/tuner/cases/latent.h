#pragma once

// The suites of the operators around latent attention. Its own cases are among Attention's.

#include "tuner/cases/suites.h"

namespace temper {

struct LatentStoreSpec {
  RowKind row_kind = RowKind::Prompt;
  HeadShape shape;
  int rows = 0;
  int padding_rows = 0;
  RopePairing pairing = RopePairing::Adjacent;
  float magnitude = 1;
};

struct HeadLinearSpec {
  RowKind row_kind = RowKind::Prompt;
  DType format = DType::F32;
  int64_t rows = 0;
  int64_t heads = 0;
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t kept = 0;
};

Case make_case(const LatentStoreSpec& spec);
Case make_case(const HeadLinearSpec& spec);

void add_latent_store_checks(Cases& cases);
void add_head_linear_checks(Cases& cases);

void add_latent_store_benchmarks(Cases& cases);
void add_head_linear_benchmarks(Cases& cases);

}  // namespace temper
