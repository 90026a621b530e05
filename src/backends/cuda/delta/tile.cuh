#pragma once

// The chunked form. With S the matrix at the start of a chunk, and each row's decay since then applied:
//   errors      = V - K S - (the part of K K^T below the diagonal) corrections
//   corrections = beta * errors
//   reads       = Q S + (the lower part of Q K^T) corrections
//   S          += K^T corrections
// The first two are a triangular system, which the scan solves 16 rows at a time. The inverses on its diagonal need a
// row-by-row step, but they do not depend on S, so all chunks prepare theirs at once.
//
// Every product is of 16 x 16 tiles, and has the form A B^T. The sums of one are then the operand of the next, on
// either side, without leaving their lanes.

#include "backends/cuda/delta/head.cuh"
#include "backends/cuda/device/mma.cuh"

namespace temper::cuda {

struct SumTile {
  float sums[8] = {};

  TEMPER_DEVICE_INLINE static int row(int i) { return quad_index() + i / 2 % 2 * 8; }
  TEMPER_DEVICE_INLINE static int column(int i) { return 2 * quad_lane() + i % 2 + i / 4 * 8; }

  TEMPER_DEVICE_INLINE void add_product(const FragmentA& a, const FragmentA& b) {
    mma(sums, a, b.pairs[0], b.pairs[2]);
    mma(sums + 4, a, b.pairs[1], b.pairs[3]);
  }

  // Replaces each sum by change(sum, i).
  template <class Change>
  TEMPER_DEVICE_INLINE SumTile& apply(Change change) {
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] = change(sums[i], i);
    return *this;
  }

  TEMPER_DEVICE_INLINE FragmentA halves() const {
    FragmentA packed;
#pragma unroll
    for (int i = 0; i < 4; ++i) packed.pairs[i] = pack_halves(sums[2 * i], sums[2 * i + 1]);
    return packed;
  }
};

// The tile of rows from 16 * row_tile and elements from 16 * head_tile, or its transpose. `rows` is in shared memory.
template <bool kTransposed = false>
TEMPER_DEVICE_INLINE FragmentA load_tile(const HeadRows& rows, int row_tile, int head_tile) {
  const int lane = lane_index();
  const int row = kTransposed ? lane % 8 + lane / 16 * 8 : lane % 16;
  const int column = 8 * (kTransposed ? lane / 8 % 2 : lane / 16);
  FragmentA tile;
  load_matrices<kTransposed>(tile.pairs, shared_address(&rows[16 * row_tile + row][16 * head_tile + column]));
  return tile;
}

// The same from global memory.
TEMPER_DEVICE_INLINE FragmentA fetch_tile(const HeadRows& rows, int row_tile, int head_tile) {
  FragmentA tile;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint16_t* pair = &rows[16 * row_tile + SumTile::row(2 * i)][16 * head_tile + SumTile::column(2 * i)];
    tile.pairs[i] = *reinterpret_cast<const uint32_t*>(pair);
  }
  return tile;
}

TEMPER_DEVICE_INLINE FragmentA transposed(const FragmentA& tile) {
  return {{transposed(tile.pairs[0]), transposed(tile.pairs[2]), transposed(tile.pairs[1]), transposed(tile.pairs[3])}};
}

TEMPER_DEVICE_INLINE FragmentA unpack(const PackedTile& tile) {
  const uint4 words = tile[lane_index()];
  return {{words.x, words.y, words.z, words.w}};
}

TEMPER_DEVICE_INLINE void pack(PackedTile& target, const FragmentA& tile) {
  target[lane_index()] = {tile.pairs[0], tile.pairs[1], tile.pairs[2], tile.pairs[3]};
}

constexpr __device__ int in_triangle(int row_tile, int column_tile) {
  return row_tile * (row_tile + 1) / 2 + column_tile;
}

// Each sequence starts a chunk, and none has more than its rows' share and one.
TEMPER_DEVICE_INLINE int64_t first_chunk(const StateSpan& span, int sequence) {
  return span.first_row / kChunkRows + sequence;
}

}  // namespace temper::cuda
