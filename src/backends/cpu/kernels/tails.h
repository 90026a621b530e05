#pragma once

// The first bytes of a vector, for the end of a row. Going through a copy on the stack would stall the load that
// follows it, for as long as some hundred elements take.

#include "backends/cpu/kernels/vector.h"

namespace temper::cpu::TEMPER_ISA {

// `bytes` is even, and less than a vector. The rest are zero, and their memory is not touched.
TEMPER_FORCE_INLINE I32 load_bytes(const std::byte* address, int bytes) {
#if defined(TEMPER_ISA_AVX512)
  return I32(_mm512_maskz_loadu_epi8((uint64_t{1} << bytes) - 1, address));
#else
#if defined(TEMPER_ISA_AVX2)
  const auto words =
      I32(_mm256_maskload_epi32(reinterpret_cast<const int*>(address), __m256i(lane_indices() < bytes / 4)));
#else
  const auto word = [=](int index) { return index < bytes / 4 ? load<int32_t>(address + 4 * index) : 0; };
  const I32 words = {word(0), word(1), word(2), 0};
#endif
  if (bytes % 4 == 0) return words;
  return lane_indices() == bytes / 4 ? splat(int32_t{load<uint16_t>(address + bytes - 2)}) : words;
#endif
}

TEMPER_FORCE_INLINE void store_bytes(std::byte* address, int bytes, I32 value) {
#if defined(TEMPER_ISA_AVX512)
  _mm512_mask_storeu_epi8(address, (uint64_t{1} << bytes) - 1, __m512i(value));
#else
  const auto* source = reinterpret_cast<const std::byte*>(&value);
  int done = 0;
  TEMPER_UNROLL
  for (int piece = sizeof value / 2; piece >= 2; piece /= 2) {
    if ((bytes & piece) == 0) continue;
    std::memcpy(address + done, source + done, piece);
    done += piece;
  }
#endif
}

}  // namespace temper::cpu::TEMPER_ISA
