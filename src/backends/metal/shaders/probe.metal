// Kernels that do nothing but read, copy or multiply, to measure the device's limits.

#include "backends/metal/shaders/tile.h"

kernel void probe_read(constant ProbeArguments& args [[buffer(0)]],
                       device const uint4* source [[buffer(1)]],
                       device uint* sink [[buffer(2)]],
                       uint block [[threadgroup_position_in_grid]],
                       uint threads [[threads_per_threadgroup]],
                       uint thread_index [[thread_index_in_threadgroup]]) {
  uint4 bits = uint4(0U);
  for (int step = 0; step < args.steps; ++step)
    bits |= source[(long(block) * args.steps + step) * threads + thread_index];
  // Never true of zeroed memory, which the compiler cannot know.
  if ((bits.x | bits.y | bits.z | bits.w) != 0) *sink = 0;
}

kernel void probe_copy(constant ProbeArguments& args [[buffer(0)]],
                       device const uint4* source [[buffer(1)]],
                       device uint4* target [[buffer(2)]],
                       uint block [[threadgroup_position_in_grid]],
                       uint threads [[threads_per_threadgroup]],
                       uint thread_index [[thread_index_in_threadgroup]]) {
  for (int step = 0; step < args.steps; ++step) {
    const long index = (long(block) * args.steps + step) * threads + thread_index;
    target[index] = source[index];
  }
}

kernel void probe_multiply(constant ProbeArguments& args [[buffer(0)]],
                           device const Patch* source [[buffer(1)]],
                           device float* sink [[buffer(2)]],
                           uint thread_index [[thread_index_in_threadgroup]]) {
  const Patch factor = source[thread_index];
  simdgroup_float8x8 sums[kProbeChains];
  UNROLLED(i, kProbeChains, kProbeChains) sums[i] = as_matrix(source[thread_index + i]);
  for (int step = 0; step < args.steps; ++step) {
    UNROLLED(i, kProbeChains, kProbeChains) add_product(sums[i], factor, factor);
  }
  UNROLLED(i, kProbeChains, kProbeChains) {
    const Patch total = as_patch(sums[i]);
    if (total.x + total.y != 0.0F) *sink = 0.0F;
  }
}
