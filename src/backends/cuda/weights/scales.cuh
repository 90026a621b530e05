#pragma once

// How a tile's scales are stored. A quad's two rows share every word, the even row in the low half, so that one half2
// instruction decodes both. Each scheme has
//   pack(source, row)   stores the scales of row 2g + `row`, called by one lane for each row
//   load(chunk, step)   gives the scales of the 16 columns of that step.
// Those that can shrink take a Shrink as well, and have largest(): a bound on the size of the quad's scales.

#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/weights/source.cuh"
#include "backends/cuda/weights/tile_shape.h"

namespace temper::cuda {

constexpr int kQuads = 8;

// weight = scale * code + offset, for both rows.
struct Affine {
  half2 scale;
  half2 offset;
};

TEMPER_DEVICE_INLINE half2 boost(half2 scale, const Shrink& shrink) {
  return __hmul2(__hmul2(scale, as_halves(shrink.scale_factors[0])), as_halves(shrink.scale_factors[1]));
}

TEMPER_DEVICE_INLINE float larger_size(half2 pair) {
  return fmaxf(fabsf(__low2float(pair)), fabsf(__high2float(pair)));
}

// kCount words for each quad, which loads them all at once.
template <int kCount>
struct QuadWords {
  struct alignas(4 * kCount) Words {
    uint32_t words[kCount];
  };

  TEMPER_DEVICE_INLINE uint32_t load(int index) const {
    const Words held = quads[quad_index()];
    return held.words[index];
  }

  TEMPER_DEVICE_INLINE uint16_t& half_of(int index, int row) {
    return reinterpret_cast<uint16_t*>(&quads[quad_index()].words[index])[row];
  }

  Words quads[kQuads];
};

// An f16 scale for every 32 weights, and an f16 offset if the format has them.
template <class Format, int kChunks>
struct HalfScales {
  static constexpr int kFields = Format::kHasOffset ? 2 : 1;

  TEMPER_DEVICE_INLINE Affine load(int chunk, int step) const {
    const int first = step / 2 * kFields;
    return {as_halves(chunks[chunk].load(first)), as_halves(chunks[chunk].load(first + kFields - 1))};
  }

  TEMPER_DEVICE_INLINE Affine load(int chunk, int step, const Shrink& shrink) const {
    const Affine affine = load(chunk, step);
    return {boost(affine.scale, shrink), __hmul2(affine.offset, as_halves(shrink.offset_factor))};
  }

  TEMPER_DEVICE_INLINE float largest() const {
    float size = 0;
#pragma unroll
    for (int block = 0; block < 2 * kChunks; ++block)
      size = fmaxf(size, larger_size(load(block / 2, block % 2 * 2).scale));
    return size;
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source, int row) {
#pragma unroll 1
    for (int block = 0; block < 2 * kChunks; ++block) {
      const quant::Group group = source.group<Format>(row, 32 * block);
      const float fields[] = {group.scale, group.offset};
      for (int i = 0; i < kFields; ++i) {
        chunks[block / 2].half_of(block % 2 * kFields + i, row) = __half_as_ushort(__float2half(fields[i]));
      }
    }
  }

  QuadWords<2 * kFields> chunks[kChunks];
};

// An f16 scale for the row, times a signed byte for every Format::kScaleSpan weights.
template <class Format, int kChunks>
struct ByteScales {
  static constexpr int kInChunk = kChunkColumns / Format::kScaleSpan;

  TEMPER_DEVICE_INLINE Affine load(int chunk, int step) const {
    return {__hmul2(sub_scale(chunk, step), as_halves(scale.load(0)))};
  }

  TEMPER_DEVICE_INLINE Affine load(int chunk, int step, const Shrink& shrink) const {
    return {__hmul2(sub_scale(chunk, step), boost(as_halves(scale.load(0)), shrink))};
  }

  TEMPER_DEVICE_INLINE float largest() const { return 128 * larger_size(as_halves(scale.load(0))); }

  TEMPER_DEVICE_INLINE half2 sub_scale(int chunk, int step) const {
    const int index = step * kInChunk / 4;
    return fields_to_halves(chunks[chunk].load(index / 2), index % 2 * 8, 8, 128);
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source, int row) {
    const auto& block = source.block<Format>(row, 0);
    scale.half_of(0, row) = block.scale.bits();
    for (int i = 0; i < kChunks * kInChunk; i += 2) {
      chunks[i / kInChunk].half_of(i % kInChunk / 2, row) =
          (Format::sub_scale(block, i) + 128) | (Format::sub_scale(block, i + 1) + 128) << 8;
    }
  }

  QuadWords<kInChunk / 2> chunks[kChunks];
  QuadWords<1> scale;
};

// The row's f16 scale and minimum, which the K formats multiply by small unsigned integers.
struct RowAffine {
  // `fields` has the scale's multiplier at `position` of each half, and the minimum's just above it.
  TEMPER_DEVICE_INLINE Affine times(uint32_t fields, int position, int width) const {
    return {__hmul2(fields_to_halves(fields, position, width), as_halves(words.load(0))),
            __hmul2(fields_to_halves(fields, position + width, width), as_halves(words.load(1)))};
  }

  template <class Block>
  TEMPER_DEVICE_INLINE void pack(const Block& block, int row) {
    words.half_of(0, row) = block.scale.bits();
    words.half_of(1, row) = block.min_scale.bits() ^ 0x8000;  // The minimum is subtracted.
  }

  QuadWords<2> words;
};

// Q4_K and Q5_K: twelve bits for every 32 weights. Each of the first six sub-blocks has a half-word, and the last two
// are spread over the spare nibbles of those.
template <class Format, int kChunks>
struct SixBitScales {
  TEMPER_DEVICE_INLINE Affine load(int chunk, int step) const { return row_affine.times(fields(chunk, step), 0, 6); }

  // The minimum's multiplier is shrunk as its carrier is removed, which is exact.
  TEMPER_DEVICE_INLINE Affine load(int chunk, int step, const Shrink& shrink) const {
    const uint32_t both = fields(chunk, step);
    const half2 factor = as_halves(shrink.offset_factor);
    const half2 minimum = __hfma2(as_halves(mask_and_fill(both >> 6, twice(0x3F), carrier(0))), factor,
                                  __hmul2(__hneg2(as_halves(carrier(0))), factor));
    return {__hmul2(fields_to_halves(both, 0, 6), boost(as_halves(row_affine.words.load(0)), shrink)),
            __hmul2(minimum, as_halves(row_affine.words.load(1)))};
  }

  TEMPER_DEVICE_INLINE float largest() const { return 63 * larger_size(as_halves(row_affine.words.load(0))); }

  TEMPER_DEVICE_INLINE uint32_t fields(int chunk, int step) const {
    if (chunk < 3) return chunks[chunk].load(step / 2);
    uint32_t gathered = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i)
      gathered = mask_and_fill(chunks[i].load(step / 2) >> (12 - 4 * i), twice(0xF << 4 * i), gathered);
    return gathered;
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source, int row) {
    const auto& block = source.block<Format>(row, 0);
    row_affine.pack(block, row);
    const auto both = [&](int i) { return Format::sub_scale(block, i) | Format::sub_min(block, i) << 6; };
    for (int i = 0; i < 6; ++i) chunks[i / 2].half_of(i % 2, row) = both(i) | (both(6 + i % 2) >> i / 2 * 4) << 12;
  }

  QuadWords<2> chunks[3];
  RowAffine row_affine;
};

// Q2_K: eight bits for every 16 weights.
template <class Format, int kChunks>
struct NibbleScales {
  TEMPER_DEVICE_INLINE Affine load(int chunk, int step) const {
    return row_affine.times(chunks[chunk].load(step / 2), step % 2 * 8, 4);
  }

  TEMPER_DEVICE_INLINE void pack(const TileSource& source, int row) {
    const auto& block = source.block<Format>(row, 0);
    row_affine.pack(block, row);
    const auto fields = [&](int i) { return Format::sub_scale(block, i) | Format::sub_min(block, i) << 4; };
    for (int i = 0; i < 16; i += 2) chunks[i / 4].half_of(i % 4 / 2, row) = fields(i) | fields(i + 1) << 8;
  }

  QuadWords<2> chunks[kChunks];
  RowAffine row_affine;
};

}  // namespace temper::cuda
