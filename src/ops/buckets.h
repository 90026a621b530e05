#pragma once

// A plan is compiled for bounds on its sizes, and runs at any sizes within them.

#include <cstdint>

namespace temper {

// The first of least, 4 least, 16 least, ... that holds `value`.
constexpr int64_t coarse_bucket(int64_t value, int64_t least) {
  while (least < value) least *= 4;
  return least;
}

constexpr int64_t kv_length_bound(int64_t kv_length) { return coarse_bucket(kv_length, 256); }

}  // namespace temper
