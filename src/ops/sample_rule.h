#pragma once

// The data and the scalar arithmetic of sampling, shared by every back end. It compiles as Metal too.

#include <cmath>
#include <cstdint>

#include "core/portable.h"

namespace temper {

// How to draw one row's token, as it lies in device memory.
struct SampleRule {
  float temperature;  // 0 takes the largest logit.
  int32_t top_k;      // 0 keeps all.
  float top_p;        // 1 keeps all.
  float min_p;        // 0 keeps all.
  uint32_t seed;
  int32_t position;  // Of the token being drawn.
  int32_t first_adjustment;
  int32_t adjustment_count;
  int32_t first_mask_word;
  int32_t mask_words;  // 0 allows every token.
  int32_t logprobs;    // How many to report: none, the drawn token's, or that and those of the likeliest tokens.
};

// A mask has a bit for each token, from the lowest bit of its first word on, and bans the tokens past its end.
TEMPER_INLINE bool has_bit(uint32_t word, int32_t token) { return (word >> token % 32 & 1) != 0; }

// A penalty or bias for one token. A row's adjustments are sorted by token, with no token twice.
struct LogitAdjustment {
  int32_t token;
  float penalty;  // Divides a positive logit and multiplies a negative one.
  float bias;     // Added after that. Minus infinity bans the token.
};

TEMPER_INLINE float adjusted(float logit, LogitAdjustment adjustment) {
  return (logit > 0 ? logit / adjustment.penalty : logit * adjustment.penalty) + adjustment.bias;
}

// The finaliser of SplitMix64.
TEMPER_INLINE uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

// Uniform on (0, 1), and a function of its arguments alone: a token's noise is the same whatever was drawn before.
TEMPER_INLINE float uniform_noise(uint32_t seed, int32_t position, int32_t token) {
  const uint64_t stream = scramble(uint64_t{seed} << 32 | static_cast<uint32_t>(position));
  const uint64_t bits = scramble(stream + (static_cast<uint64_t>(token) + 1) * 0x9E3779B97F4A7C15U);
  return (static_cast<float>(bits >> 41) + 0.5F) / (1 << 23);
}

TEMPER_INLINE float gumbel_noise(uint32_t seed, int32_t position, int32_t token) {
  return -logf(-logf(uniform_noise(seed, position, token)));
}

}  // namespace temper
