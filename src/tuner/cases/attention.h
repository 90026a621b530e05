#pragma once

#include "tuner/cases/suites.h"

namespace temper {

// As the engine plans it: for a bound on the depth that may be far beyond the longest sequence.
struct BoundedAttentionSpec {
  AttentionSpec spec;
  int max_kv_length = 0;
};

Case make_case(const BoundedAttentionSpec& bounded);

}  // namespace temper
