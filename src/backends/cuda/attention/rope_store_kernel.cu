// A block works out one row's angles once. Its warps then take that row's heads in turn: queries, keys, then values.
// A lane holds every 32nd element of a head, so that a block of the cache is one element a lane.

#include "backends/cuda/attention/params.h"
#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/activations.cuh"

namespace temper::cuda {
namespace {

template <int kSize>
__global__ void __launch_bounds__(kRopeWarps* kWarpLanes) rope_store(const __grid_constant__ RopeStoreParams p) {
  constexpr int kBlocks = kSize / kBlockElements;
  __shared__ float2 turns[kSize / 2];
  __shared__ float exchange[kRopeWarps][kSize];
  let_next_kernel_start();

  // Positions, slots and gains are not written by any operator, so all of this overlaps the projection.
  const int row = blockIdx.x;
  const int lane = lane_index();
  const int warp = warp_index();
  const int slot = p.slots[row];
  if (threadIdx.x < p.pairs) {
    float sine;
    float cosine;
    sincosf(static_cast<float>(p.positions[row]) * p.frequencies[threadIdx.x], &sine, &cosine);
    turns[threadIdx.x] = {cosine * p.magnitude, sine * p.magnitude};
  }
  float query_gains[kBlocks];
  float key_gains[kBlocks];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int i = min(kBlockElements * block + lane, p.key_slabs.head_size - 1);
    query_gains[block] = p.query_gain == nullptr ? 1 : p.query_gain[i];
    key_gains[block] = p.key_gain == nullptr ? 1 : p.key_gain[i];
  }
  __syncthreads();
  wait_for_inputs();

  const int kv_heads = p.key_slabs.kv_heads;
  const int tasks = p.heads + (slot < 0 ? 0 : 2 * kv_heads);
  for (int task = blockIdx.y * kRopeWarps + warp; task < tasks; task += gridDim.y * kRopeWarps) {
    const bool is_query = task < p.heads;
    const bool is_value = task >= p.heads + kv_heads;
    const int head = task - (is_query ? 0 : p.heads) - (is_value ? kv_heads : 0);
    const Activations& source = is_query ? p.queries : is_value ? p.values : p.keys;
    const Slabs& slabs = is_value ? p.value_slabs : p.key_slabs;
    const int size = slabs.head_size;

    float elements[kBlocks];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int i = kBlockElements * block + lane;
      elements[block] = i < size ? load(source, row, head * size + i) : 0;
    }

    if (!is_value && (is_query ? p.query_gain : p.key_gain) != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float value : elements) squares = fmaf(value, value, squares);
      const float scale = rsqrtf(__fdividef(warp_reduce(squares, Sum{}), static_cast<float>(size)) + p.epsilon);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block)
        elements[block] *= scale * (is_query ? query_gains[block] : key_gains[block]);
    }

    if (!is_value) {
      __syncwarp();
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) exchange[warp][kBlockElements * block + lane] = elements[block];
      __syncwarp();
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const int i = kBlockElements * block + lane;
        if (i >= 2 * p.pairs) continue;
        const bool is_first = p.adjacent_pairs ? i % 2 == 0 : i < p.pairs;
        const int distance = p.adjacent_pairs ? 1 : p.pairs;
        const float2 turn = turns[p.adjacent_pairs ? i / 2 : is_first ? i : i - p.pairs];
        const float partner = is_first ? -exchange[warp][i + distance] : exchange[warp][i - distance];
        elements[block] = fmaf(elements[block], turn.x, partner * turn.y);
      }
    }

#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int i = kBlockElements * block + lane;
      if (is_query) {
        if (i < size) store(p.out, row, head * size + i, elements[block]);
      } else if (kBlockElements * block < size) {
        store_block(slabs, slabs.at(slot / kSlabPositions, head), slot % kSlabPositions, block, elements[block]);
      }
    }
  }
}

}  // namespace

Kernel<RopeStoreParams> rope_store_kernel(int padded_size) {
  return padded_size == 64 ? rope_store<64> : padded_size == 128 ? rope_store<128> : rope_store<256>;
}

}  // namespace temper::cuda
