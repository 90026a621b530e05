#pragma once

// The tensor-core instructions that only attention needs, beside those of device/mma.cuh and device/wgmma.cuh.

#include "backends/cuda/device/wgmma.cuh"

namespace temper::cuda {

// Of an 8 x 8 matrix of which each lane holds a pair.
TEMPER_DEVICE_INLINE uint32_t transposed(uint32_t pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

#if TEMPER_HOPPER

#define TEMPER_FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TEMPER_TRANSPOSED "n"(int{kOrder == Contiguous::AlongN})
#define TEMPER_FROM_REGISTERS \
  "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b.bits), TEMPER_TRANSPOSED
#define TEMPER_FROM_SHARED "l"(a.bits), "l"(b.bits), "r"(int{accumulate}), TEMPER_TRANSPOSED

// For 8 to 64 columns.
template <int kColumns, Contiguous kOrder>
TEMPER_DEVICE_INLINE void narrow_wgmma(float* sums, const FragmentA& a, SharedMatrix b) {
  if constexpr (kColumns == 8) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1, %9;"
        : TEMPER_FOUR_SUMS(0)
        : TEMPER_FROM_REGISTERS);
  } else if constexpr (kColumns == 16) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, 1, 1, 1, %13;"
        : TEMPER_FOUR_SUMS(0), TEMPER_FOUR_SUMS(4)
        : TEMPER_FROM_REGISTERS);
  } else {
    wgmma<kColumns, kOrder>(sums, a, b);
  }
}

// The same with A in shared memory too. Its core matrices' rows run along K if B's do.
template <int kColumns, Contiguous kOrder>
TEMPER_DEVICE_INLINE void narrow_wgmma(float* sums, SharedMatrix a, SharedMatrix b, bool accumulate = true) {
  if constexpr (kColumns == 8) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %6, 0; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
        "{%0, %1, %2, %3}, %4, %5, add, 1, 1, %7, %7; }"
        : TEMPER_FOUR_SUMS(0)
        : TEMPER_FROM_SHARED);
  } else if constexpr (kColumns == 16) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %10, 0; wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, add, 1, 1, %11, %11; }"
        : TEMPER_FOUR_SUMS(0), TEMPER_FOUR_SUMS(4)
        : TEMPER_FROM_SHARED);
  } else if constexpr (kColumns == 32) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %18, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, add, 1, 1, %19, %19; }"
        : TEMPER_FOUR_SUMS(0), TEMPER_FOUR_SUMS(4), TEMPER_FOUR_SUMS(8), TEMPER_FOUR_SUMS(12)
        : TEMPER_FROM_SHARED);
  } else {
    static_assert(kColumns == 64);
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, add, 1, 1, %35, "
        "%35; }"
        : TEMPER_FOUR_SUMS(0), TEMPER_FOUR_SUMS(4), TEMPER_FOUR_SUMS(8), TEMPER_FOUR_SUMS(12), TEMPER_FOUR_SUMS(16),
          TEMPER_FOUR_SUMS(20), TEMPER_FOUR_SUMS(24), TEMPER_FOUR_SUMS(28)
        : TEMPER_FROM_SHARED);
  }
}

#undef TEMPER_FOUR_SUMS
#undef TEMPER_TRANSPOSED
#undef TEMPER_FROM_REGISTERS
#undef TEMPER_FROM_SHARED

#endif

}  // namespace temper::cuda
