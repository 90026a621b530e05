#pragma once

// The head norm and RoPE that several references share.

#include <span>
#include <utility>
#include <vector>

#include "ops/rope_store.h"

namespace temper {

// An RMS norm, or nothing if `gains` is empty.
void normalise_head(std::span<double> head, std::span<const double> gains, double epsilon);

// The cosine and sine of each pair's angle, times the magnitude.
using Turns = std::vector<std::pair<double, double>>;

Turns turns_at(int32_t position, std::span<const double> frequencies, double magnitude);
void turn(std::span<double> head, const Turns& turns, RopePairing pairing);

}  // namespace temper
