#pragma once

// The tiled product for full 8-bit codes where there is no byte dot product. Their 16-bit sums would overflow at once,
// so each step would take two multiplications. Winograd's inner product takes one:
//
//   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
//
// The last two terms belong to the weights alone and to the activations alone, and are summed ahead. In integers the
// identity is exact.

#include "backends/cpu/kernels/integer_tile.h"

namespace temper::cpu::TEMPER_ISA {

// The even and the odd bytes of each lane, widened to 16 bits.
TEMPER_FORCE_INLINE I16 even_bytes(I32 bytes) { return I16(bytes) << 8 >> 8; }
TEMPER_FORCE_INLINE I16 odd_bytes(I32 bytes) { return I16(bytes) >> 8; }

template <class Math>
struct Winograd {
  static constexpr int kPanels = 2;

  struct Activation {
    static constexpr int kInputs = Math::kWeights;

    int32_t even[Math::kSteps];
    int32_t odd[Math::kSteps];
    int32_t start;
    float scale;

    void set(const float* x) {
      ByteActivation<Math> bytes;
      bytes.set(x);
      I32 own = {};
      for (int step = 0; step < Math::kSteps; step += kLanes) {
        const I32 codes = load<I32>(bytes.codes + 4 * step);
        store(even + step, even_bytes(codes));
        store(odd + step, odd_bytes(codes));
        own -= dot_halves(I32(even_bytes(codes)), I32(odd_bytes(codes)));
      }
      start = sum_lanes(own);
      scale = bytes.scale;
    }
  };

  // Sixteen bits have room for a code times its span's scale, so a block is one sum.
  struct Block {
    I16 halves[Math::kSteps][2];
    I32 start;
    F32 block_scale;

    TEMPER_FORCE_INLINE F32 scale() const { return block_scale; }
  };

  template <class Source>
  TEMPER_FORCE_INLINE static void expand(const std::byte* source, Block& block) {
    const Unpacker<Source> unpacker{{{source}}};
    I32 own = {};
    TEMPER_UNROLL
    for (int step = 0; step < Math::kSteps; ++step) {
      I16 even = even_bytes(unpacker.codes(step));
      I16 odd = odd_bytes(unpacker.codes(step));
      if constexpr (Math::kSpans > 1) {
        const auto multiplier = I16(unpacker.multiplier(4 * step / Math::kSpan));
        even *= multiplier;
        odd *= multiplier;
      }
      block.halves[step][0] = even;
      block.halves[step][1] = odd;
      own -= dot_halves(I32(even), I32(odd));
      pin(own);
    }
    block.start = own;
    block.block_scale = unpacker.scale();
  }

  template <int Panels>
  [[gnu::noinline]] static void multiply(const Block* weights, const Activation* x, int64_t blocks,
                                         int64_t /*next_tile*/, float* sums, int64_t stride) {
    for (int64_t block = 0; block < blocks; ++block, weights += Panels, x += kTileRows) {
      I32 totals[kTileRows][Panels];
      TEMPER_UNROLL
      for (int i = 0; i < kTileRows * Panels; ++i) {
        totals[i / Panels][i % Panels] = weights[i % Panels].start + x[i / Panels].start;
      }
#pragma GCC unroll 8
      for (int step = 0; step < Math::kSteps; ++step) {
        TEMPER_UNROLL
        for (int row = 0; row < kTileRows; ++row) {
          const auto even = I16(splat(x[row].even[step]));
          const auto odd = I16(splat(x[row].odd[step]));
          TEMPER_UNROLL
          for (int panel = 0; panel < Panels; ++panel) {
            const I16* halves = weights[panel].halves[step];
            totals[row][panel] += dot_halves(I32(halves[0] + odd), I32(halves[1] + even));
            pin(totals[row][panel]);
          }
        }
      }
      add_blocks<Math>(totals, weights, x, sums, stride);
    }
  }
};

}  // namespace temper::cpu::TEMPER_ISA
