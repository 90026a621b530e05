// Projects cached latents to one head's keys, or to its values, as the slabs of an f16 cache.
//
// A warp owns 16 elements of the result, and keeps their weights in registers while its block streams a share of one
// sequence's pages. The tensor cores leave a lane with two elements of one position, which is how a slab holds them.

#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/attention/walk.cuh"
#include "backends/cuda/latent/params.h"

namespace temper::cuda {
namespace {

constexpr int kLatentChunks = kLatentSize / kChunkElements;

// For two planes of the result, the right operand of each eight latents.
struct Weights {
  uint32_t pairs[2][kLatentSize / 8];
};

TEMPER_DEVICE_INLINE Weights load_weights(const LatentExpandParams& params, bool of_keys, int head, int first_plane) {
  const uint16_t* matrix = (of_keys ? params.key_weights : params.value_weights) + head * kExpandedSize * kLatentSize;
  const int plane_step = of_keys ? 8 : 8 * kLatentSize;
  const int latent_step = of_keys ? 8 * kExpandedSize : 8;
  const uint16_t* own =
      matrix + first_plane * plane_step + quad_index() * (of_keys ? kExpandedSize : kLatentSize) + 2 * quad_lane();
  Weights weights;
#pragma unroll
  for (int i = 0; i < kLatentSize / 4; ++i)
    weights.pairs[i % 2][i / 2] = *reinterpret_cast<const uint32_t*>(own + i % 2 * plane_step + i / 2 * latent_step);
  if (of_keys) {
#pragma unroll
    for (int i = 0; i < kLatentSize / 4; ++i) weights.pairs[i % 2][i / 2] = transposed(weights.pairs[i % 2][i / 2]);
  }
  return weights;
}

__global__ void __launch_bounds__(kLatentWarps* kWarpLanes, 1)
    expand_latents(const __grid_constant__ LatentExpandParams params) {
  const AttentionParams& p = params.attention;
  let_next_kernel_start();
  const Sequence sequence = p.sequences[blockIdx.z];
  const int pages = sequence.row_count > 0 ? (sequence.kv_length + kSlabPositions - 1) / kSlabPositions : 0;
  const int first_entry = sequence.first_page + pages * blockIdx.x / gridDim.x;
  const int end_entry = sequence.first_page + pages * (blockIdx.x + 1) / gridDim.x;
  if (first_entry == end_entry) return leave_idle();

  const bool of_keys = blockIdx.y % 2 == 0;
  const int head = blockIdx.y / 2;
  const int warp = warp_index();
  PageStream stream(p, params.staging, dynamic_shared_memory(), first_entry, end_entry - first_entry, 0);
  const Weights weights = load_weights(params, of_keys, head, 2 * warp);
  wait_for_inputs();
  stream.start();

#pragma unroll 1
  for (int entry = first_entry; entry < end_entry; ++entry) {
    const std::byte* latents = stream.front();
    std::byte* slab = (of_keys ? params.keys : params.values).at(entry, head);
#pragma unroll 1
    for (int first = 0; first < kSlabPositions; first += 16) {
      const auto put = [&](int plane, int h, uint32_t pair) {
        reinterpret_cast<uint32_t*>(slab + plane * kPlaneBytes + 16 * (first + 8 * h))[lane_index()] = pair;
      };
      float sums[2][4] = {};
      visit_cache_type(p.keys.dtype, [&](auto type) {
        const SlabReader<type()> reader(latents, kEntrySize);
#pragma unroll
        for (int chunk = 0; chunk < kLatentChunks; ++chunk) {
          const SlabChunk loaded = reader.keys(first, chunk);
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const uint32_t* right = &weights.pairs[i % 2][8 * chunk + i / 2 * 2];
            mma(sums[i % 2], loaded.left_operand(i / 2), right[0], right[1]);
          }
        }
        if (!of_keys || warp != first / 16) return;
        const SlabChunk shared_key = reader.keys(first, kLatentChunks);
#pragma unroll
        for (int i = 0; i < 16; ++i) put(kExpandedSize / 8 + i / 2, i % 2, shared_key.pairs[i % 2][i / 2]);
      });
#pragma unroll
      for (int i = 0; i < 4; ++i)
        put(2 * warp + i / 2, i % 2, pack_halves(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]));
    }
    stream.pop();
  }
}

}  // namespace

Kernel<LatentExpandParams> expand_latents_kernel() { return expand_latents; }

}  // namespace temper::cuda
