#pragma once

// One warp's tensor-core step: sums[16 x 8] += A[16 x 16] B[16 x 8], f16 products summed in f32.
//
// The lanes form eight quads. With g = quad_index() and t = quad_lane(), a lane holds
//   of A:     pairs[0] = (g, 2t..2t+1), pairs[1] = (g+8, 2t..), pairs[2] = (g, 2t+8..), pairs[3] = (g+8, 2t+8..)
//   of B:     (2t..2t+1, g) and (2t+8.., g)
//   of sums:  (g, 2t), (g, 2t+1), (g+8, 2t), (g+8, 2t+1)

#include "backends/cuda/device/halves.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE int quad_index() { return lane_index() / 4; }
TEMPER_DEVICE_INLINE int quad_lane() { return lane_index() % 4; }

struct alignas(16) FragmentA {
  uint32_t pairs[4];
};

TEMPER_DEVICE_INLINE void mma(float* sums, const FragmentA& a, uint32_t b_low, uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b_low), "r"(b_high));
}

// Loads four 8 x 8 matrices of 16-bit elements. Lane 8m + r gives the shared address of row r of matrix m, and each
// lane gets elements (g, 2t..2t+1) of every matrix, or (2t..2t+1, g) if transposed.
template <bool kTransposed = false>
TEMPER_DEVICE_INLINE void load_matrices(uint32_t (&pairs)[4], uint32_t row_address) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(row_address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(row_address)
                 : "memory");
  }
}

// Of an 8 x 8 matrix of which each lane holds a pair.
TEMPER_DEVICE_INLINE uint32_t transposed(uint32_t pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

}  // namespace temper::cuda
