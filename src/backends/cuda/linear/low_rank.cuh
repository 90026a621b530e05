#pragma once

// An adapter's term as a list of chunks: a tile of `up`, and the 64 columns of `hidden` that it meets.

#include "backends/cuda/linear/params.h"
#include "backends/cuda/weights/visit_tile.cuh"

namespace temper::cuda {

// Where even and odd rows have ranks of their own, each tile serves twice: once for each kind of row.
TEMPER_DEVICE_INLINE int low_rank_chunks(const LowRankTerm& term) {
  return term.odd_rank == 0 ? term.up.column_tiles : 2 * term.up.column_tiles;
}

TEMPER_DEVICE_INLINE int low_rank_column(const LowRankTerm& term, int index) {
  return term.odd_rank == 0 ? index * kChunkColumns : index / 2 * kChunkColumns + index % 2 * term.odd_rank;
}

TEMPER_DEVICE_INLINE int low_rank_tile(const LowRankTerm& term, int index) {
  return term.odd_rank == 0 ? index : index / 2;
}

// Zeroes the rows that chunk `index` is not for.
template <int kCount>
TEMPER_DEVICE_INLINE void keep_own_rows(FragmentA (&fragments)[kCount], const LowRankTerm& term, int index) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) {
    if (term.odd_rank != 0 && pair_row(i % 4) != index % 2) fragments[i / 4].pairs[i % 4] = 0;
  }
}

}  // namespace temper::cuda
