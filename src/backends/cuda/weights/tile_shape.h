#pragma once

// Weights are packed at load into tiles of 16 rows, in the order that tensor cores take them. Every kernel reads that
// one layout. A tile is made of chunks of 64 columns, and is as wide as makes it about two to three kilobytes.
//
// The two rows that a lane holds of an mma fragment, g and g + 8, are rows 2g and 2g + 1 of the tile. So a lane's
// results are neighbours in memory, and where gate and up rows are interleaved, one lane has both.

#include <cstddef>
#include <cstdint>

namespace temper::cuda {

constexpr int kTileRows = 16;
constexpr int kChunkColumns = 64;

struct PackedMatrix {
  const std::byte* tiles;  // [row_tiles][column_tiles], with zeros past the last row and column.
  int rows;
  int columns;
  int row_tiles;
  int column_tiles;
};

}  // namespace temper::cuda
