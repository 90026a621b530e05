// Kernels with a fault planted in them, which kMode = 1 turns on. Each writes one float a thread.

#include "backends/metal/shaders/team.h"
#include "backends/metal/shaders/tile.h"

// Each thread takes its value from the thread `args.steps` places on.
kernel void pass_along(constant ProbeArguments& args [[buffer(0)]], device float* data [[buffer(1)]],
                       threadgroup float* shared [[threadgroup(0)]], uint threads [[threads_per_threadgroup]],
                       uint thread_index [[thread_index_in_threadgroup]]) {
  shared[thread_index] = data[thread_index];
  if (kMode == 0) threadgroup_barrier(mem_flags::mem_threadgroup);
  data[thread_index] = shared[clamp(int(thread_index) + args.steps, 0, int(threads) - 1)];
}

// Doubles the first `args.steps` elements.
kernel void twice(constant ProbeArguments& args [[buffer(0)]], device float* data [[buffer(1)]],
                  uint index [[thread_position_in_grid]]) {
  const float value = kMode == 1 || int(index) < args.steps ? data[index] : 0.0F;
  const float total = simd_sum(value);
  if (int(index) < args.steps && total != 0.0F) data[index] = 2.0F * value;
}

kernel void load_four(constant ProbeArguments& args [[buffer(0)]], device float* data [[buffer(1)]],
                      uint index [[thread_position_in_grid]]) {
  if (index > 0) return;
  device const float* first = data + args.steps;
  data[0] = sum_of(kMode == 1 ? *(device const float4*)first : float4(*(device const packed_float4*)first));
}

// With the fault, only the first `args.steps` threads take part.
kernel void meet(constant ProbeArguments& args [[buffer(0)]], device float* data [[buffer(1)]],
                 uint index [[thread_index_in_threadgroup]]) {
  if (kMode == 1 && int(index) >= args.steps) return;
  data[index] = simd_sum(data[index]);
  threadgroup_barrier(mem_flags::mem_device);
}

// Adds A A to a matrix `args.steps` times, and then multiplies that by A, whose elements are their lanes' data. With
// the fault, one lane leaves out a product.
kernel void cube(constant ProbeArguments& args [[buffer(0)]], device Patch* data [[buffer(1)]],
                 uint index [[thread_index_in_threadgroup]]) {
  const int lane = int(index) % kSimdWidth;
  device Patch& own = data[int(index) - lane + 4 * patch_row(lane) + patch_column(lane) / 2];
  simdgroup_float8x8 squares = as_matrix(float2(0.0F));
  for (int step = kMode == 1 && index == 5 ? 1 : 0; step < args.steps; ++step) add_product(squares, own, own);
  simdgroup_float8x8 cubes;
  simdgroup_multiply_accumulate(cubes, squares, as_matrix(own), as_matrix(float2(0.0F)));
  own = as_patch(cubes);
}
