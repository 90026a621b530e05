#pragma once

#include <cstdint>

namespace temper {

// The next draw of SplitMix64.
inline uint64_t split_mix(uint64_t& state) {
  uint64_t bits = state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

}  // namespace temper
