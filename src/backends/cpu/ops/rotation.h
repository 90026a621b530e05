#pragma once

#include <cmath>

#include "backends/cpu/builder.h"
#include "ops/rope_store.h"

namespace temper::cpu {

// Applies a Rope. A row's turns are its cosines and then its sines, worked out once for all of its heads.
class Rotation {
 public:
  Rotation(Builder& builder, const Rope& rope)
      : frequencies_(builder.ref<const float>(rope.frequencies)),
        pairs_(static_cast<int>(rope.frequencies.columns())),
        pairing_(rope.pairing),
        magnitude_(rope.magnitude) {}

  void find_turns(int32_t position, float* turns) const {
    for (int pair = 0; pair < pairs_; ++pair) {
      const float angle = static_cast<float>(position) * *frequencies_.at(pair);
      turns[pair] = std::cos(angle) * magnitude_;
      turns[pairs_ + pair] = std::sin(angle) * magnitude_;
    }
  }

  void turn(const float* turns, float* elements) const {
    if (pairing_ == RopePairing::Adjacent) {
      turn_pairs<2>(elements, elements + 1, turns, turns + pairs_);
    } else {
      turn_pairs<1>(elements, elements + pairs_, turns, turns + pairs_);
    }
  }

 private:
  template <int Stride>
  void turn_pairs(float* __restrict first, float* __restrict second, const float* cosines, const float* sines) const {
    for (int pair = 0; pair < pairs_; ++pair) {
      const float a = first[Stride * pair];
      const float b = second[Stride * pair];
      first[Stride * pair] = a * cosines[pair] - b * sines[pair];
      second[Stride * pair] = a * sines[pair] + b * cosines[pair];
    }
  }

  Ref<const float> frequencies_;
  int pairs_;
  RopePairing pairing_;
  float magnitude_;
};

}  // namespace temper::cpu
