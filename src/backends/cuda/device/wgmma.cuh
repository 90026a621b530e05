#pragma once

// Hopper's asynchronous tensor-core step: a warpgroup of four warps does sums[64 x N] += A[64 x 16] B[16 x N], with B
// in shared memory. Each warp holds 16 rows of A and of the sums, laid out as in mma.cuh, 8 columns after 8.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/device/mma.cuh"

#if TEMPER_HOPPER

namespace temper::cuda {

constexpr int kWarpgroupThreads = 4 * kWarpLanes;

// The descriptor of B, which is made of core matrices of 8 rows of 16 bytes.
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

#define TEMPER_FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TEMPER_SIXTEEN_SUMS(i) \
  TEMPER_FOUR_SUMS(i), TEMPER_FOUR_SUMS((i) + 4), TEMPER_FOUR_SUMS((i) + 8), TEMPER_FOUR_SUMS((i) + 12)
#define TEMPER_WGMMA_INPUTS                                                                              \
  "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(b.bits), "r"(int{accumulate}), \
      "n"(int{kOrder == Contiguous::AlongN})

template <int kColumns, Contiguous kOrder = Contiguous::AlongK>
TEMPER_DEVICE_INLINE void wgmma(float* sums, const FragmentA& a, SharedMatrix b, bool accumulate = true) {
  static_assert(kColumns == 32 || kColumns == 64 || kColumns == 128);
  if constexpr (kColumns == 32) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %21, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
        "{%16, %17, %18, %19}, %20, add, 1, 1, %22; }"
        : TEMPER_SIXTEEN_SUMS(0)
        : TEMPER_WGMMA_INPUTS);
  } else if constexpr (kColumns == 64) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %37, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
        "{%32, %33, %34, %35}, %36, add, 1, 1, %38; }"
        : TEMPER_SIXTEEN_SUMS(0), TEMPER_SIXTEEN_SUMS(16)
        : TEMPER_WGMMA_INPUTS);
  } else {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %69, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
        "{%64, %65, %66, %67}, %68, add, 1, 1, %70; }"
        : TEMPER_SIXTEEN_SUMS(0), TEMPER_SIXTEEN_SUMS(16), TEMPER_SIXTEEN_SUMS(32), TEMPER_SIXTEEN_SUMS(48)
        : TEMPER_WGMMA_INPUTS);
  }
}

#undef TEMPER_FOUR_SUMS
#undef TEMPER_SIXTEEN_SUMS
#undef TEMPER_WGMMA_INPUTS

}  // namespace temper::cuda

#endif
