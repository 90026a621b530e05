// A row's first block stores its entry, an element a thread, so that a warp holds one block of the cache. The row's
// other blocks share its queries.

#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/math.cuh"
#include "backends/cuda/latent/params.h"

namespace temper::cuda {
namespace {

constexpr int kPairs = kSharedKeySize / 2;

__global__ void __launch_bounds__(kLatentStoreThreads) latent_store(const __grid_constant__ LatentStoreParams p) {
  __shared__ float2 turns[kPairs];
  let_next_kernel_start();

  // Positions, slots and gains are not written by any operator, so all of this overlaps the projection.
  const int row = blockIdx.x;
  const int thread = threadIdx.x;
  const int slot = p.slots[row];
  const bool has_gain = p.gain != nullptr && thread < kLatentSize;
  const float gain = has_gain ? p.gain[thread] : 1;
  if (thread < kPairs) turns[thread] = turn_at(p.positions[row], p.frequencies[thread], p.magnitude);
  __syncthreads();
  wait_for_inputs();

  // The element at `column`, which is the i-th of those that turn, or lies before them if i is negative.
  const auto turned = [&](const Activations& source, int column, int i) {
    const float own = load(source, row, column);
    if (i < 0) return own;
    const bool is_first = p.adjacent_pairs ? i % 2 == 0 : i < kPairs;
    const int distance = p.adjacent_pairs ? 1 : kPairs;
    const float2 turn = turns[p.adjacent_pairs ? i / 2 : i % kPairs];
    const float partner = load(source, row, is_first ? column + distance : column - distance);
    return fmaf(own, turn.x, (is_first ? -partner : partner) * turn.y);
  };

  if (blockIdx.y > 0) {
    const int step = (gridDim.y - 1) * kLatentStoreThreads;
    for (int column = (blockIdx.y - 1) * kLatentStoreThreads + thread; column < p.heads * p.head_size; column += step) {
      store(p.out, row, column, turned(p.queries, column, column % p.head_size - (p.head_size - kSharedKeySize)));
    }
  } else if (slot >= 0) {
    float value = turned(p.entries, thread, thread - kLatentSize);
    const float squares = block_reduce(has_gain ? value * value : 0.0F, 0.0F, Sum{});
    if (has_gain) value *= rsqrtf(squares / kLatentSize + p.epsilon) * gain;
    EncodedBlock(p.slabs.dtype, value)
        .store(p.slabs.at(slot / kSlabPositions, 0), kEntrySize, slot % kSlabPositions, thread / kBlockElements);
  }
}

}  // namespace

Kernel<LatentStoreParams> latent_store_kernel() { return latent_store; }

}  // namespace temper::cuda
