#pragma once

#include <vector>

#include "models/loader.h"
#include "ops/rope_store.h"

namespace temper {

// A model's rotary position embedding, with its scaling folded into the frequencies.
struct Rotary {
  Weight frequencies;
  RopePairing pairing = RopePairing::Halves;
  float magnitude = 1;

  Rope in(Plan& plan) const { return {plan.weight(frequencies), pairing, magnitude}; }
};

// From the rope.* keys (linear scaling or YaRN) and the tensor rope_freqs.weight (Llama 3's scaling).
Rotary load_rotary(Loader& loader, int head_dim);

// base^(-2i / dims) for each pair i, rounded as `transformers` rounds it.
std::vector<float> rope_frequencies(float base, int dims);

// What YaRN multiplies queries and keys by, for a context `factor` times as long.
double yarn_magnitude(double factor, double strength = 1);

}  // namespace temper
