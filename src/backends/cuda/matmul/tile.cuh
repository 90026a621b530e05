#pragma once

#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/matmul/params.h"

namespace temper::cuda {

// As store_floats. Beside a path that stores the same results one by one, the compiler would split a plain store too.
template <class T, int kCount>
TEMPER_DEVICE_INLINE void store_unsplit(T* target, const float* values) {
  if constexpr (kCount == 1) {
    *target = static_cast<T>(*values);
  } else {
    using Vector = std::conditional_t<kCount * sizeof(T) < 16, uint2, uint4>;
    Vector vectors[kCount * sizeof(T) / sizeof(Vector)];
    store_floats<T, kCount>(vectors, 0, values);
#pragma unroll
    for (int i = 0; i < sizeof vectors / sizeof(Vector); ++i) __stwb(reinterpret_cast<Vector*>(target) + i, vectors[i]);
  }
}

// A block's part of the result. Blocks that run together share columns, so b comes from memory once.
struct ResultTile {
  int64_t row;
  int64_t column;
  int64_t a_start;  // Where its matrix starts in each tensor.
  int64_t b_start;
  int64_t out_start;

  TEMPER_DEVICE_INLINE ResultTile(const MatmulParams& p, int rows, int columns) {
    const unsigned matrix = blockIdx.x / p.row_tiles / p.column_tiles;
    row = int64_t{blockIdx.x % p.row_tiles} * rows;
    column = int64_t{blockIdx.x / p.row_tiles % p.column_tiles} * columns;
    a_start = p.a.batch.offset(matrix);
    b_start = p.b.batch.offset(matrix);
    out_start = matrix * p.m * p.n;
  }

  // Calls use(store), where store(down, across, sums) writes kCount neighbouring results, or those of them that exist,
  // at a place relative to the tile. Type and alignment are settled once for all of a thread's stores.
  template <int kCount, class Use>
  TEMPER_DEVICE_INLINE void with_store(const MatmulParams& p, Use use) const {
    const int rows = static_cast<int>(min(p.m - row, int64_t{1} << 30));
    const int columns = static_cast<int>(min(p.n - column, int64_t{1} << 30));
    visit_float(p.out_dtype, [&](auto type) {
      using T = decltype(type);
      T* corner = static_cast<T*>(p.out) + out_start + row * p.n + column;
      if (p.n % kCount == 0) {
        return use([&](int down, int across, const float* sums) {
          if (down < rows && across < columns) store_unsplit<T, kCount>(corner + down * p.n + across, sums);
        });
      }
      use([&](int down, int across, const float* sums) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (down < rows && across + i < columns) store_floats<T, 1>(corner, down * p.n + across + i, sums + i);
        }
      });
    });
  }

  TEMPER_DEVICE_INLINE void store(const MatmulParams& p, int down, int across, float sum) const {
    with_store<1>(p, [&](auto store) { store(down, across, &sum); });
  }
};

// The row of b that takes each of 32 places, and the reverse. In this order a lane's sums are eight neighbouring
// columns.
TEMPER_DEVICE_INLINE int interleaved(unsigned place) { return place % 8 / 2 * 8 + place / 8 * 2 + place % 2; }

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
