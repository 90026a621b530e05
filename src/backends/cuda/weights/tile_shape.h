#pragma once

// Weights are packed at load into tiles of 16 rows, in the order that tensor cores take them. Every kernel reads that
// one layout. A tile is made of chunks of 64 columns, and is as wide as makes it about two to three kilobytes.
//
// The two rows that a lane holds of an mma fragment, g and g + 8, are rows 2g and 2g + 1 of the tile. So a lane's
// results are neighbours in memory, and where gate and up rows are interleaved, one lane has both.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace temper::cuda {

constexpr int kTileRows = 16;
constexpr int kChunkColumns = 64;

// Formats of four to six bits decode fastest to a power of two times their weights. A masked code, left as it is, is a
// subnormal f16: 2^-24 times its value, or 2^-20 for odd rows, whose codes lie four bits up. One multiply-add by a
// scale that large gives the weight. But the scale must stay finite, so the whole matrix is shrunk by the least that
// lets it.
constexpr int kOddCodeBit = 4;

struct Shrink {
  float unit = 1;  // What a sum of shrunk weights must be multiplied by.
  // Pairs of f16, for the even row and the odd:
  uint32_t scale_factors[2];  // Their product is 2^24 / unit, or 2^20 / unit.
  uint32_t offset_factor;     // 1 / unit
};

struct PackedMatrix {
  const std::byte* tiles;  // [row_tiles][column_tiles], with zeros past the last row and column.
  int rows;
  int columns;
  int row_tiles;
  int column_tiles;
  Shrink shrink;
};

// The formats of the commonest files: floats, Q4_K_M, Q5_K_M, Q6_K, Q8_0 and Q4_0. Q4_K_M takes Q5_0 for rows that are
// not whole blocks of 256.
constexpr bool is_usual(DType dtype) {
  using enum DType;
  return is_float(dtype) || dtype == Q4_0 || dtype == Q5_0 || dtype == Q8_0 || dtype == Q4_K || dtype == Q5_K ||
         dtype == Q6_K;
}

}  // namespace temper::cuda
