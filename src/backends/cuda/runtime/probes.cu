#include "backends/cuda/runtime/probes.h"

#include "backends/cuda/device/wgmma.cuh"

namespace temper::cuda {
namespace {

template <bool kCopy>
__global__ void __launch_bounds__(kProbeThreads) move(const ProbeParams p) {
  const int64_t first = int64_t{blockIdx.x} * 4 * kProbeThreads + threadIdx.x;
  uint4 held[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) held[i] = __ldcs(reinterpret_cast<const uint4*>(p.source) + first + i * kProbeThreads);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    // A read still needs a use that the compiler cannot rule out.
    if (kCopy || (held[i].x ^ held[i].y ^ held[i].z ^ held[i].w) == 0x9E3779B9U) {
      __stcs(reinterpret_cast<uint4*>(p.target) + first + i * kProbeThreads, held[i]);
    }
  }
}

// Two halves of either sign between 0.125 and 2. Zeros would draw less power, and run faster than real data.
__device__ uint32_t noise(uint32_t index) {
  const uint32_t bits = (index + 1) * 0x9E3779B9U;
  return ((bits ^ bits >> 15) * 0x85EBCA6BU & 0x8FFF8FFFU) | 0x30003000U;
}

__global__ void __launch_bounds__(kProbeThreads) multiply(const ProbeParams p) {
  __shared__ __align__(1024) uint32_t right[128 * 64 / 2];
  for (int i = threadIdx.x; i < 128 * 64 / 2; i += kProbeThreads) right[i] = noise(i);
  fence_shared_for_async();
  __syncthreads();

  FragmentA left[4];
#pragma unroll
  for (int i = 0; i < 16; ++i) left[i / 4].pairs[i % 4] = noise(threadIdx.x * 16 + i);
  float sums[64] = {};
  for (int round = 0; round < p.rounds; ++round) {
#if TEMPER_HOPPER
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < 4; ++step)
      wgmma<128>(sums, left[step], SharedMatrix::swizzled(right).advanced(32 * step));
    wgmma_commit();
    wgmma_wait<0>();
    keep_in_registers(sums);
#else
#pragma unroll
    for (int i = 0; i < 64; ++i) mma(&sums[i % 16 * 4], left[i / 16], right[lane_index()], right[lane_index() + 32]);
#endif
  }
  float total = 0;
#pragma unroll
  for (const float sum : sums) total += sum;
  reinterpret_cast<float*>(p.target)[blockIdx.x * kProbeThreads + threadIdx.x] = total;
}

}  // namespace

Kernel<ProbeParams> read_probe() { return move<false>; }
Kernel<ProbeParams> copy_probe() { return move<true>; }
Kernel<ProbeParams> multiply_probe() { return multiply; }

}  // namespace temper::cuda
