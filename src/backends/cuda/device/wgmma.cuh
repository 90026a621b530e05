#pragma once

// Hopper's asynchronous tensor-core step: a warpgroup of four warps does sums[64 x N] += A[64 x 16] B[16 x N], with B
// in shared memory. Each warp holds 16 rows of A and of the sums, laid out as in mma.cuh, 8 columns after 8.

#include <type_traits>

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/device/mma.cuh"

#if TEMPER_HOPPER

namespace temper::cuda {

constexpr int kWarpgroupThreads = 4 * kWarpLanes;

// The descriptor of an operand in shared memory, which is made of core matrices of 8 rows of 16 bytes.
struct SharedMatrix {
  uint64_t bits;

  // Rows of 128 bytes along K, as a tensor map with the 128-byte swizzle writes them. Aligned to 1,024 bytes.
  static TEMPER_DEVICE_INLINE SharedMatrix swizzled(const void* start) {
    return {of_core_matrices(start, 16, 1024).bits | uint64_t{1} << 62};
  }

  // Contiguous core matrices, with these distances between neighbours.
  static TEMPER_DEVICE_INLINE SharedMatrix of_core_matrices(const void* start, int k_stride_bytes, int n_stride_bytes) {
    return {(shared_address(start) & 0x3FFFFU) / 16 | uint64_t(k_stride_bytes / 16) << 16 |
            uint64_t(n_stride_bytes / 16) << 32};
  }

  TEMPER_DEVICE_INLINE SharedMatrix advanced(int bytes) const {
    return {(bits & 0xFFFFFFFF00000000U) | (static_cast<uint32_t>(bits) + bytes / 16)};
  }
};

// Which way the 16 bytes of a core matrix's row run.
enum class Contiguous { AlongK, AlongN };

TEMPER_DEVICE_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TEMPER_DEVICE_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPendingGroups>
TEMPER_DEVICE_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPendingGroups) : "memory");
}

// The compiler believes that a step is over once issued. These tie registers to the fence or wait beside them, so that
// no use of them is moved across it.
TEMPER_DEVICE_INLINE void keep_in_registers(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }

TEMPER_DEVICE_INLINE void keep_in_registers(FragmentA& a) {
  asm volatile("" : "+r"(a.pairs[0]), "+r"(a.pairs[1]), "+r"(a.pairs[2]), "+r"(a.pairs[3])::"memory");
}

template <class T, int kCount>
TEMPER_DEVICE_INLINE void keep_in_registers(T (&array)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) keep_in_registers(array[i]);
}

// Producer warpgroups hand most of their registers to the consumers.
template <int kRegisters>
TEMPER_DEVICE_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
TEMPER_DEVICE_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// clang-format off
#define TEMPER_SUMS_8(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TEMPER_SUMS_16(i) TEMPER_SUMS_8(i), TEMPER_SUMS_8((i) + 4)
#define TEMPER_SUMS_32(i) TEMPER_SUMS_16(i), TEMPER_SUMS_16((i) + 8)
#define TEMPER_SUMS_64(i) TEMPER_SUMS_32(i), TEMPER_SUMS_32((i) + 16)
#define TEMPER_SUMS_128(i) TEMPER_SUMS_64(i), TEMPER_SUMS_64((i) + 32)
#define TEMPER_NAMES_8 "%0, %1, %2, %3"
#define TEMPER_NAMES_16 TEMPER_NAMES_8 ", %4, %5, %6, %7"
#define TEMPER_NAMES_32 TEMPER_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TEMPER_NAMES_64 TEMPER_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TEMPER_NAMES_128 TEMPER_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                                         ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// The arguments from `b_` on are the numbers of the operands that follow the sums.
#define TEMPER_WGMMA_AS(type, n, b_, add_, order_, a0, a1, a2, a3)                                                      \
  if constexpr (std::is_same_v<A, FragmentA>) {                                                                         \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #add_ ", 0;\n"                                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" TEMPER_NAMES_##n "}, "            \
                 "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b_ ", add, 1, 1, %" #order_ "; }"                       \
                 : TEMPER_SUMS_##n(0)                                                                                   \
                 : "l"(b.bits), "r"(int{accumulate}), "n"(int{kOrder == Contiguous::AlongN}),                           \
                   "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]));                                 \
  } else {                                                                                                              \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #add_ ", 0;\n"                                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" TEMPER_NAMES_##n "}, "            \
                 "%" #a0 ", %" #b_ ", add, 1, 1, %" #order_ ", %" #order_ "; }"                                         \
                 : TEMPER_SUMS_##n(0)                                                                                   \
                 : "l"(b.bits), "r"(int{accumulate}), "n"(int{kOrder == Contiguous::AlongN}), "l"(a.bits));             \
  }
#define TEMPER_WGMMA(n, ...)                                                                                            \
  if constexpr (kColumns == (n) && std::is_same_v<T, half>) { TEMPER_WGMMA_AS("f16", n, __VA_ARGS__) }                  \
  if constexpr (kColumns == (n) && !std::is_same_v<T, half>) { TEMPER_WGMMA_AS("bf16", n, __VA_ARGS__) }
// clang-format on

// A is a FragmentA, or a SharedMatrix whose core matrices' rows run along K if B's do. T is half or nv_bfloat16.
template <int kColumns, Contiguous kOrder = Contiguous::AlongK, class T = half, class A>
TEMPER_DEVICE_INLINE void wgmma(float* sums, const A& a, SharedMatrix b, bool accumulate = true) {
  static_assert(kColumns >= 8 && kColumns <= 128 && (kColumns & (kColumns - 1)) == 0);
  TEMPER_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
  TEMPER_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
  TEMPER_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
  TEMPER_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
  TEMPER_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
}

}  // namespace temper::cuda

#endif
