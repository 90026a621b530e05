#pragma once

// Into tiles and out of them.

#include "backends/cuda/weights/params.h"
#include "backends/cuda/weights/tiles.cuh"

namespace temper::cuda {

template <class Tile>
__global__ void pack_tiles(const PackParams p) {
  const int column_tile = blockIdx.x * kLayoutWarps + warp_index();
  if (column_tile >= p.column_tiles) return;
  const auto source_row = [&](int of_pair) {
    const int row = blockIdx.y * kTileRows + 2 * quad_index() + of_pair;
    return row < p.rows ? p.source + (p.interleave ? row / 2 + of_pair * (p.rows / 2) : row) * p.row_bytes : nullptr;
  };
  Tile& tile = reinterpret_cast<Tile*>(p.tiles)[int64_t{blockIdx.y} * p.column_tiles + column_tile];
  tile.pack({.rows = {source_row(0), source_row(1)},
             .zeros = p.zeros,
             .dtype = p.dtype,
             .first_column = column_tile * Tile::kChunks * kChunkColumns,
             .columns = p.columns});
  if constexpr (Shrinks<Tile>) {
    __syncwarp();
    const float largest = fminf(tile.scales.largest(), 65504);  // Its bits are in the same order.
    const unsigned bits = __reduce_max_sync(kAllLanes, __float_as_uint(largest));
    if (lane_index() == 0) atomicMax(reinterpret_cast<unsigned*>(p.largest_scale), bits);
  }
}

template <class Tile>
__global__ void expand_tiles(const ExpandParams p) {
  let_next_kernel_start();
  wait_for_inputs();
  const int64_t index = int64_t{blockIdx.x} * kLayoutWarps + warp_index();
  if (index >= p.count) return;
#pragma unroll 1
  for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
    reinterpret_cast<HalfTile*>(p.half_tiles)[index * Tile::kChunks + chunk].store(
        reinterpret_cast<const Tile*>(p.tiles)[index].load(chunk));
  }
}

// A warp decodes the chunk that holds 64 columns of the wanted row, and the quad that has that row writes them.
template <class Tile>
__global__ void look_up_rows(const LookupParams p) {
  let_next_kernel_start();
  wait_for_inputs();
  const int chunk_index = blockIdx.y * kLayoutWarps + warp_index();
  if (chunk_index * kChunkColumns >= p.table.columns) return;
  const int row = p.indices[blockIdx.x];
  const Tile* tiles = reinterpret_cast<const Tile*>(p.table.tiles) + int64_t{row / kTileRows} * p.table.column_tiles;
  const Chunk chunk = tiles[chunk_index / Tile::kChunks].load(chunk_index % Tile::kChunks);
  if (quad_index() != row % kTileRows / 2) return;

  float* out = p.out + int64_t{blockIdx.x} * p.table.columns;
#pragma unroll
  for (int index = 0; index < kLanePairs; ++index) {
    if (pair_row(index % 4) != row % 2) continue;
    const int column = chunk_index * kChunkColumns + index / 4 * 16 + pair_column(index % 4);
    const float2 weights = __half22float2(as_halves(chunk.steps[index / 4].pairs[index % 4]));
    if (column < p.table.columns) out[column] = weights.x;
    if (column + 1 < p.table.columns) out[column + 1] = weights.y;
  }
}

}  // namespace temper::cuda
