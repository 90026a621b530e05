#pragma once

#include "backends/metal/shaders/prelude.h"

// The running state of a softmax: `total` is the sum of exp(score - largest) so far.
struct OnlineSoftmax {
  float largest;
  float total;
};

// `largest` starts finite, so that a score of minus infinity gets the weight 0 and not NaN. No score is below it.
inline OnlineSoftmax empty_softmax() { return {-FLT_MAX, 0.0F}; }

// Makes room for scores up to `candidate`, and returns the factor for whatever else was summed so far. That is exactly
// 1 if nothing changes.
inline float raise_largest(thread OnlineSoftmax& state, float candidate) {
  if (!(candidate > state.largest)) return 1.0F;
  const float factor = exp(state.largest - candidate);
  state = {candidate, state.total * factor};
  return factor;
}

inline void absorb(thread OnlineSoftmax& state, OnlineSoftmax other) {
  raise_largest(state, other.largest);
  state.total = fma(other.total, exp(other.largest - state.largest), state.total);
}

// 0 if every score was masked.
inline float normaliser(OnlineSoftmax state) { return state.total == 0.0F ? 0.0F : 1.0F / state.total; }
