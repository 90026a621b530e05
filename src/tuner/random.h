#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/split_mix.h"

namespace temper {

// Unlike <random>'s distributions it draws the same numbers everywhere, so a failure can be replayed.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() { return split_mix(state_); }

  // From 0 to count - 1.
  int32_t below(int64_t count) { return static_cast<int32_t>((bits() >> 32) * count >> 32); }
  float between(float low, float high) { return low + (high - low) * static_cast<float>(bits() >> 40) * 0x1p-24F; }

  // Bell-shaped with mean 0, and within 3.5 deviations: each is the sum of four uniform draws.
  std::vector<float> bell(int64_t count, float deviation = 1) {
    std::vector<float> values(count);
    for (float& value : values) {
      const uint64_t draws = bits();
      const uint64_t sum = (draws & 0xFFFF) + (draws >> 16 & 0xFFFF) + (draws >> 32 & 0xFFFF) + (draws >> 48);
      value = (static_cast<float>(sum) - 131070) * (deviation / 37837);
    }
    return values;
  }

  std::vector<int32_t> permutation(int32_t count) {
    std::vector<int32_t> order(count);
    for (int32_t i = 0; i < count; ++i) {
      order[i] = i;
      std::swap(order[i], order[below(i + 1)]);
    }
    return order;
  }

 private:
  uint64_t state_;
};

}  // namespace temper
