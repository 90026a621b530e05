#pragma once

// The tile loaders. A tile type is its layout in memory, with
//   kChunks        its width, in chunks
//   pack(source)   fills it from the file's layout; a whole warp calls this
//   load(chunk)    gives the calling lane's part of one chunk as f16 fragments, from global or shared memory.
// Kernels that are short of instructions call load_shrunk() instead: see Shrink.

#include "backends/cuda/weights/codes.cuh"
#include "backends/cuda/weights/scales.cuh"
#include "quant/formats.h"

namespace temper::cuda {

constexpr int kChunkSteps = 4;

struct Chunk {
  FragmentA steps[kChunkSteps];
};

// Where `pairs[index]` of a lane's fragment lies: in which of its two rows, and at which of the step's 16 columns.
TEMPER_DEVICE_INLINE int pair_row(int index) { return index % 2; }
TEMPER_DEVICE_INLINE int pair_column(int index) { return index / 2 * 8 + 2 * quad_lane(); }

// F32, F16 and BF16 weights, all held as f16: the fragments themselves.
struct HalfTile {
  static constexpr int kChunks = 1;

  TEMPER_DEVICE_INLINE Chunk load(int /*chunk*/) const {
    Chunk chunk;
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) chunk.steps[step] = steps[step][lane_index()];
    return chunk;
  }

  TEMPER_DEVICE_INLINE void store(const Chunk& chunk) {
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) steps[step][lane_index()] = chunk.steps[step];
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source) {
#pragma unroll 1
    for (int step = 0; step < kChunkSteps; ++step) {
      for (int i = 0; i < 4; ++i) {
        const int column = 16 * step + pair_column(i);
        steps[step][lane_index()].pairs[i] =
            pack_halves(source.number(pair_row(i), column), source.number(pair_row(i), column + 1));
      }
    }
  }

  FragmentA steps[kChunkSteps][kWarpLanes];
};

// One row's half of a half2 that holds both rows. Instructions select it at no cost.
TEMPER_DEVICE_INLINE half2 of_row(half2 both, int row) { return row == 0 ? __low2half2(both) : __high2half2(both); }

// A common format, rearranged so that a weight takes two to three instructions to decode.
template <class Format, class Codes, template <class, int> class Scales, int kChunkCount = 4>
struct alignas(16) CodedTile {
  static constexpr int kChunks = kChunkCount;

  TEMPER_DEVICE_INLINE Chunk load(int index) const {
    typename Codes::Held held = codes[index].load();
    Chunk chunk;
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      const Affine affine = scales.load(index, step);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const half2 pair = held.pair(4 * step + i);
        const half2 scale = of_row(affine.scale, pair_row(i));
        chunk.steps[step].pairs[i] = as_bits(
            Format::kHasOffset ? __hfma2(pair, scale, of_row(affine.offset, pair_row(i))) : __hmul2(pair, scale));
      }
    }
    return chunk;
  }

  TEMPER_DEVICE_INLINE Chunk load(int index, const Shrink& shrink) const
    requires requires(typename Codes::Held held) { held.bare(0); }
  {
    typename Codes::Held held = codes[index].load();
    Chunk chunk;
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      Affine affine = scales.load(index, step, shrink);
      if constexpr (!Format::kHasOffset) {
        constexpr uint32_t kMinusZeroCode =
            twice(0x8000) | Codes::kStoredZero | Codes::kStoredZero << (16 + kOddCodeBit);
        affine.offset = __hmul2(affine.scale, as_halves(kMinusZeroCode));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        chunk.steps[step].pairs[i] = as_bits(__hfma2(
            as_halves(held.bare(4 * step + i)), of_row(affine.scale, pair_row(i)), of_row(affine.offset, pair_row(i))));
      }
    }
    return chunk;
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source) {
#pragma unroll 1
    for (int index = 0; index < kChunks; ++index) {
      LaneCodes lane_codes;
#pragma unroll 1
      for (int i = 0; i < 2 * kChunkSteps; ++i) {
        const int step = i / 2;
        const int row = i % 2;
        const quant::Group group = source.group<Format>(row, kChunkColumns * index + 16 * step);
        for (int pair = row; pair < 4; pair += 2) {
          for (int k = 0; k < 2; ++k) lane_codes[4 * step + pair][k] = group.codes[pair_column(pair) + k];
        }
      }
      codes[index].pack(lane_codes);
    }
    if (quad_lane() < 2) scales.pack(source, quad_lane());
  }

  Codes codes[kChunks];
  Scales<Format, kChunks> scales;
};

// Any format without offsets, left in the file's blocks. Each lane of a quad unpacks one step's groups with the
// format's own decoder, and the quad then exchanges them into fragments.
template <class Format>
struct alignas(16) BlockTile {
  static_assert(!Format::kHasOffset);
  static constexpr int kChunks = 4;
  static constexpr int kRowBlocks = kChunks * kChunkColumns / Format::kWeights;

  TEMPER_DEVICE_INLINE Chunk load(int index) const {
    const int column = kChunkColumns * index + 16 * quad_lane();
    Chunk chunk;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const quant::Group group = Format::unpack(blocks[2 * quad_index() + row][column / Format::kWeights],
                                                column % Format::kWeights / quant::kGroupWeights);
      uint32_t words[4];  // First by the lane that wants them, then by step.
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        const auto code = [&](int offset) { return uint32_t(group.codes[2 * lane + offset] + 128); };
        words[lane] = code(0) | code(8) << 8 | code(1) << 16 | code(9) << 24;
      }
      transpose_in_quad(words);
#pragma unroll
      for (int step = 0; step < kChunkSteps; ++step) {
        const half2 scale = __float2half2_rn(__shfl_sync(kAllLanes, group.scale, step, 4));
        chunk.steps[step].pairs[row] = as_bits(__hmul2(fields_to_halves(words[step], 0, 8, 128), scale));
        chunk.steps[step].pairs[row + 2] = as_bits(__hmul2(fields_to_halves(words[step], 8, 8, 128), scale));
      }
    }
    return chunk;
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source) {
    const int row = quad_lane();
    if (row >= 2) return;
#pragma unroll 1
    for (int i = 0; i < kRowBlocks; ++i) {
      const auto* from = reinterpret_cast<const uint8_t*>(&source.block<Format>(row, i * Format::kWeights));
      auto* to = reinterpret_cast<uint8_t*>(&blocks[2 * quad_index() + row][i]);
#pragma unroll 2
      for (size_t byte = 0; byte < sizeof(typename Format::Block); ++byte) to[byte] = from[byte];
    }
  }

  static TEMPER_DEVICE_INLINE void transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
    for (int distance = 1; distance <= 2; distance *= 2) {
      const bool upper = (quad_lane() & distance) != 0;
#pragma unroll
      for (int low = 0; low < 4; ++low) {
        const int high = low | distance;
        if (high == low) continue;
        const uint32_t received = __shfl_xor_sync(kAllLanes, upper ? words[low] : words[high], distance);
        words[low] = upper ? received : words[low];
        words[high] = upper ? words[high] : received;
      }
    }
  }

  typename Format::Block blocks[kTileRows][kRowBlocks];
};

// The tile that holds a format.
template <class Format>
struct Tile : BlockTile<Format> {};

// clang-format off
template <> struct Tile<quant::Q4_0>   : CodedTile<quant::Q4_0,   PlainCodes<4, 8>,             HalfScales> {};
template <> struct Tile<quant::Q4_1>   : CodedTile<quant::Q4_1,   PlainCodes<4, 0>,             HalfScales> {};
template <> struct Tile<quant::Q5_0>   : CodedTile<quant::Q5_0,   SplitCodes<4, 1, 16>,         HalfScales> {};
template <> struct Tile<quant::Q5_1>   : CodedTile<quant::Q5_1,   SplitCodes<4, 1, 0>,          HalfScales> {};
template <> struct Tile<quant::Q8_0>   : CodedTile<quant::Q8_0,   PlainCodes<8, 128>,           HalfScales, 2> {};
template <> struct Tile<quant::Q2_K>   : CodedTile<quant::Q2_K,   PlainCodes<2, 0>,             NibbleScales> {};
template <> struct Tile<quant::Q3_K>   : CodedTile<quant::Q3_K,   SplitCodes<2, 1, 4>,          ByteScales> {};
template <> struct Tile<quant::Q4_K>   : CodedTile<quant::Q4_K,   PlainCodes<4, 0>,             SixBitScales> {};
template <> struct Tile<quant::Q5_K>   : CodedTile<quant::Q5_K,   SplitCodes<4, 1, 0>,          SixBitScales> {};
template <> struct Tile<quant::Q6_K>   : CodedTile<quant::Q6_K,   SixBitCodes,                  ByteScales> {};
template <> struct Tile<quant::IQ4_NL> : CodedTile<quant::IQ4_NL, TableCodes<quant::iq4_level>, HalfScales> {};
template <> struct Tile<quant::IQ4_XS> : CodedTile<quant::IQ4_XS, TableCodes<quant::iq4_level>, ByteScales> {};
// clang-format on

template <class Tile>
concept Shrinks = requires(const Tile& tile) { tile.load(0, Shrink{}); };

// A matrix whose tiles do not shrink has a unit of 1.
template <class Tile>
TEMPER_DEVICE_INLINE Chunk load_shrunk(const Tile& tile, int chunk, const Shrink& shrink) {
  if constexpr (Shrinks<Tile>) {
    return tile.load(chunk, shrink);
  } else {
    return tile.load(chunk);
  }
}

}  // namespace temper::cuda
