#pragma once

#include "backends/cuda/device/floats.cuh"

namespace temper::cuda {

// Eight 16-bit elements at any offset, as the two aligned vectors that hold them.
struct Window {
  uint32_t words[8];

  // From an aligned place in a tensor, which has `left` elements from there on.
  template <class Count>
  TEMPER_DEVICE_INLINE void load(const uint16_t* source, Count left) {
    if (left >= 16) {
      const auto both = *reinterpret_cast<const Run<uint32_t, 8>*>(source);
      memcpy(words, &both, sizeof words);
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {  // At the tensor's very end.
      const auto at = [&](int j) -> uint32_t { return j < left ? source[j] : 0; };
      words[i] = at(2 * i) | at(2 * i + 1) << 16;
    }
  }

  // With no branch, from the vector `first`. What lies past the tensor's last whole vector comes out wrong.
  TEMPER_DEVICE_INLINE void load_whole(const uint16_t* source, int first, int left) {
    const auto* vectors = reinterpret_cast<const uint4*>(source);
    const uint4 both[] = {vectors[min(first, (left >> 3) - 1)], vectors[min(first + 1, (left >> 3) - 1)]};
    memcpy(words, both, sizeof words);
  }

  // Drops `skipped` elements and keeps `count`. The shifts are by constants, which keeps the words in registers.
  TEMPER_DEVICE_INLINE uint4 extract(int skipped, int count) {
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = (skipped & 4) != 0 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = (skipped & 2) != 0 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t mask = count > 2 * i + 1 ? ~0U : (count > 2 * i ? 0xFFFFU : 0);
      words[i] = __funnelshift_r(words[i], words[i + 1], (skipped & 1) * 16) & mask;
    }
    return {words[0], words[1], words[2], words[3]};
  }
};

}  // namespace temper::cuda
