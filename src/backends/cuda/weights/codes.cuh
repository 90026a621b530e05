#pragma once

// How a chunk's integer codes are stored. A lane owns 16 pairs of them: pair 4 * step + i is `pairs[i]` of the chunk's
// step-th fragment. Each scheme has
//   pack(codes)  stores this lane's codes, given as [pair][element]
//   load()       reads them into registers, from which pair(index) gives a pair as exact f16 integers.
// Those that can shrink also give bare(index): the stored codes, masked, at bit 0 or, for odd rows, at kOddCodeBit.

#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/weights/tile_shape.h"

namespace temper::cuda {

constexpr int kLanePairs = 16;
using LaneCodes = int[kLanePairs][2];

TEMPER_DEVICE_INLINE int code_bit(int pair) { return pair % 2 * kOddCodeBit; }

// kWidth bits of each code. The two codes of a pair are at the same place in the two halves of a word.
template <int kWidth>
struct Plane {
  static constexpr int kPairsInWord = 16 / kWidth;
  static constexpr int kVectorWords = kWidth < 4 ? kWidth : 4;

  struct alignas(4 * kVectorWords) Vector {
    uint32_t words[kVectorWords];
  };

  struct Held {
    Vector vectors[kWidth / kVectorWords];

    TEMPER_DEVICE_INLINE uint32_t& word(int pair) {
      return vectors[pair / kPairsInWord / kVectorWords].words[pair / kPairsInWord % kVectorWords];
    }
  };

  static TEMPER_DEVICE_INLINE int position(int pair) { return pair % kPairsInWord * kWidth; }

  TEMPER_DEVICE_INLINE Held load() const {
    Held held;
#pragma unroll
    for (int i = 0; i < kWidth / kVectorWords; ++i) held.vectors[i] = vectors[i][lane_index()];
    return held;
  }

  TEMPER_DEVICE_INLINE void store(const Held& held) {
    for (int i = 0; i < kWidth / kVectorWords; ++i) vectors[i][lane_index()] = held.vectors[i];
  }

  // Takes the bits from `first_bit` up of each code + zero.
  TEMPER_DEVICE_INLINE void pack(const LaneCodes& codes, int zero, int first_bit) {
    Held held{};
#pragma unroll
    for (int pair = 0; pair < kLanePairs; ++pair) {
      const auto field = [&](int element) { return (codes[pair][element] + zero) >> first_bit & ((1U << kWidth) - 1); };
      held.word(pair) |= (field(0) | field(1) << 16) << position(pair);
    }
    store(held);
  }

  Vector vectors[kWidth / kVectorWords][kWarpLanes];
};

// Codes of 2, 4 or 8 bits, stored plus kZero.
template <int kWidth, int kZero>
struct PlainCodes {
  static constexpr int kStoredZero = kZero;

  struct Held {
    typename Plane<kWidth>::Held bits;

    TEMPER_DEVICE_INLINE half2 pair(int index) {
      return fields_to_halves(bits.word(index), Plane<kWidth>::position(index), kWidth, kZero);
    }

    TEMPER_DEVICE_INLINE uint32_t bare(int index)
      requires(kWidth == 4)
    {
      return bits.word(index) >> index % 4 / 2 * 8 & twice(0xF << code_bit(index));
    }
  };

  TEMPER_DEVICE_INLINE Held load() const { return {plane.load()}; }
  TEMPER_DEVICE_INLINE void pack(const LaneCodes& codes) { plane.pack(codes, kZero, 0); }

  Plane<kWidth> plane;
};

// Codes of 3 or 5 bits, as a plane of low bits and one of high bits.
template <int kLow, int kHigh, int kZero>
struct SplitCodes {
  static constexpr int kStoredZero = kZero;

  struct Held {
    typename Plane<kLow>::Held low;
    typename Plane<kHigh>::Held high;

    TEMPER_DEVICE_INLINE half2 pair(int index) {
      return split_fields_to_halves<kLow, kHigh>(low.word(index), Plane<kLow>::position(index), high.word(index),
                                                 Plane<kHigh>::position(index), kZero);
    }

    TEMPER_DEVICE_INLINE uint32_t bare(int index)
      requires(kLow == 4)
    {
      const int shift = Plane<kHigh>::position(index) - (code_bit(index) + kLow);
      return mask_and_fill(shift >= 0 ? high.word(index) >> shift : high.word(index) << -shift,
                           twice(((1U << kHigh) - 1) << (code_bit(index) + kLow)),
                           low.word(index) >> index % 4 / 2 * 8 & twice(0xF << code_bit(index)));
    }
  };

  TEMPER_DEVICE_INLINE Held load() const { return {low.load(), high.load()}; }

  TEMPER_DEVICE_INLINE void pack(const LaneCodes& codes) {
    low.pack(codes, kZero, 0);
    high.pack(codes, kZero, kLow);
  }

  Plane<kLow> low;
  Plane<kHigh> high;
};

// Codes of 6 bits, stored plus 32. Three words hold eight pairs: each half has one at either end, and the twelve bits
// left in the middle make two more.
struct SixBitCodes {
  static constexpr int kStoredZero = 32;

  struct Held {
    Plane<4>::Held low;
    Plane<2>::Held high;

    // The masked codes, or'd with `fill`.
    TEMPER_DEVICE_INLINE uint32_t bare(int index, uint32_t fill = 0) {
      const uint32_t mask = twice(0x3F << code_bit(index));
      const int place = index % 8 / 2;
      const int first = index / 8 * 3;
      if (index % 2 == 0) return mask_and_fill(place < 3 ? word(first + place) : word(first) >> 10, mask, fill);
      if (place < 2) return mask_and_fill(word(first + 1 + place) >> 6, mask, fill);
      return mask_and_fill(word(first + place - 2), twice(0x3C0),
                           mask_and_fill(word(first + 2) >> 2 * (place - 1), twice(0x30), fill));
    }

    TEMPER_DEVICE_INLINE half2 pair(int index) {
      return remove_carrier(bare(index, carrier(code_bit(index))), code_bit(index), kStoredZero);
    }

    TEMPER_DEVICE_INLINE uint32_t& word(int index) {
      return index < 4 ? low.vectors[0].words[index] : high.vectors[0].words[index - 4];
    }
  };

  TEMPER_DEVICE_INLINE Held load() const { return {low.load(), high.load()}; }

  TEMPER_DEVICE_INLINE void pack(const LaneCodes& codes) {
    Held held{};
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      const auto pair = [&](int i) {
        return uint32_t(codes[8 * run + i][0] + kStoredZero) | uint32_t(codes[8 * run + i][1] + kStoredZero) << 16;
      };
      held.word(3 * run) = pair(0) | pair(6) << 10 | (pair(5) & twice(0x3C)) << 4;
      held.word(3 * run + 1) = pair(2) | pair(1) << 10 | (pair(7) & twice(0x3C)) << 4;
      held.word(3 * run + 2) = pair(4) | pair(3) << 10 | (pair(5) & twice(3)) << 6 | (pair(7) & twice(3)) << 8;
    }
    low.store(held.low);
    high.store(held.high);
  }

  Plane<4> low;
  Plane<2> high;
};

// Four-bit indices into sixteen levels. The table lives in four registers, and byte permutes look up four at a time.
template <int8_t (*kLevel)(int)>
struct TableCodes {
  struct Held {
    Plane<4>::Held bits;

    TEMPER_DEVICE_INLINE half2 pair(int index) {
      const auto table = [](int first) {
        uint32_t word = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) word |= uint32_t(kLevel(first + i) + 128) << 8 * i;
        return word;
      };
      const uint32_t indices = bits.word(index) >> (index % 4 / 2 * 16);
      const uint32_t levels =
          __byte_perm(__byte_perm(table(0), table(4), indices), __byte_perm(table(8), table(12), indices),
                      mask_and_fill(indices >> 1, 0x4444, 0x3210));
      return fields_to_halves(levels, index % 2 * 8, 8, 128);
    }
  };

  TEMPER_DEVICE_INLINE Held load() const { return {plane.load()}; }

  TEMPER_DEVICE_INLINE void pack(const LaneCodes& codes) {
    Plane<4>::Held held{};
    for (int pair = 0; pair < kLanePairs; ++pair) {
      for (int element = 0; element < 2; ++element) {
        uint32_t index = 0;
        while (index < 15 && kLevel(index) != codes[pair][element]) ++index;
        held.word(pair) |= index << (pair % 4 / 2 * 16 + element * 8 + pair % 2 * 4);
      }
    }
    plane.store(held);
  }

  Plane<4> plane;
};

}  // namespace temper::cuda
