#pragma once

// Whole rows to and from floats, for any weight type known only at run time.

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/dtype.h"

namespace temper {

// `bytes` may have any alignment. `values` holds a whole number of blocks.
void decode(DType dtype, const std::byte* bytes, std::span<float> values);

bool can_encode(DType dtype);
// Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0 take their scale from a block's extremes and round once, as a KV cache does. Other
// block formats have no such rule, and go to encode_closest.
void encode(DType dtype, std::span<const float> values, std::byte* bytes);
// Searches for the scales with the least squared error. For weights, which are encoded once.
void encode_closest(DType dtype, std::span<const float> values, std::byte* bytes);

// Fills `bytes` with valid blocks in which every code and scale field varies, and whose weights have roughly this
// standard deviation. It needs no encoder, and is fast enough for benchmarks.
void fill_random_weights(DType dtype, std::span<std::byte> bytes, float deviation, uint64_t seed);

}  // namespace temper
