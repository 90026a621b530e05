#pragma once

#include "backends/cuda/kernel.h"
#include "backends/cuda/weights/tile_shape.h"
#include "core/dtype.h"

namespace temper::cuda {

// The kernels that move weights give each warp one tile, or one chunk.
constexpr int kLayoutWarps = 4;

// Grid: column tiles over kLayoutWarps, by row tiles.
struct PackParams {
  const std::byte* source;  // `rows` rows in the file's layout.
  const std::byte* zeros;   // At least one block.
  std::byte* tiles;
  float* largest_scale;  // Is raised to the largest that a tile may have, in a format that shrinks.
  int64_t row_bytes;
  DType dtype;
  int rows;
  int columns;
  int column_tiles;
  bool interleave;  // The source's first half gives the even rows, and its second the odd.
};

// Decodes tiles into f16 tiles. Grid: tiles over kLayoutWarps.
struct ExpandParams {
  const std::byte* tiles;
  std::byte* half_tiles;
  int count;
};

// Grid: rows, by chunks over kLayoutWarps.
struct LookupParams {
  PackedMatrix table;
  const int32_t* indices;
  float* out;
};

}  // namespace temper::cuda
