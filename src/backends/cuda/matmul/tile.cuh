#pragma once

#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/matmul/params.h"

namespace temper::cuda {

// A block's part of the result. Blocks that run together share columns, so b comes from memory once.
struct Tile {
  int64_t row;
  int64_t column;
  int64_t a_start;  // Where its matrix starts in each tensor.
  int64_t b_start;
  int64_t out_start;

  TEMPER_DEVICE_INLINE Tile(const MatmulParams& p, int rows, int columns) {
    const unsigned matrix = blockIdx.x / p.row_tiles / p.column_tiles;
    row = int64_t{blockIdx.x % p.row_tiles} * rows;
    column = int64_t{blockIdx.x / p.row_tiles % p.column_tiles} * columns;
    a_start = p.a.batch.offset(matrix);
    b_start = p.b.batch.offset(matrix);
    out_start = matrix * p.m * p.n;
  }

  // Stores neighbouring results, or those of them that exist, at a place relative to the tile.
  template <int kCount>
  TEMPER_DEVICE_INLINE void store(const MatmulParams& p, int down, int across, const float* sums) const {
    if (row + down >= p.m || column + across >= p.n) return;
    const int64_t index = out_start + (row + down) * p.n + column + across;
    visit_float(p.out_dtype, [&](auto type) {
      if (p.n % kCount == 0) return store_floats<decltype(type), kCount>(p.out, index, sums);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (column + across + i < p.n) store_floats<decltype(type), 1>(p.out, index + i, sums + i);
      }
    });
  }
};

// mma() for either 16-bit type.
template <class T>
TEMPER_DEVICE_INLINE void mma_as(float* sums, const FragmentA& a, uint32_t b_low, uint32_t b_high) {
  if constexpr (std::is_same_v<T, half>) {
    mma(sums, a, b_low, b_high);
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b_low), "r"(b_high));
  }
}

}  // namespace temper::cuda
