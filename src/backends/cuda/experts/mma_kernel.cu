// Groups of up to 32 picks, in any format and on any GPU: wide steps of decode rows, and prompts where there is no
// wgmma kernel. A consumer warp owns one row tile, and decodes each chunk once for all of the group's picks.

#include <utility>

#include "backends/cuda/experts/pipeline.cuh"
#include "backends/cuda/weights/tile_loop.cuh"

namespace temper::cuda {
namespace {

constexpr int kSums = kMaxMmaPicks / 2;

// `x_address` is this lane's for the first 32 columns of the first 8 picks.
template <class Tile>
TEMPER_DEVICE_INLINE void multiply_tile(const Tile& tile, const Shrink& shrink, uint32_t x_address, int chunk_bytes,
                                        int picks, float (&sums)[kSums]) {
  for_each_chunk(tile, shrink, [&](int index, const Chunk& chunk) {
#pragma unroll
    for (int first = 0; first < kMaxMmaPicks; first += 8) {
      if (first > 0 && first >= picks) break;
#pragma unroll
      for (int step = 0; step < kChunkSteps; step += 2) {
        uint32_t x[4];
        load_matrices(x, (x_address ^ 32 * step) + index * chunk_bytes + first * kPickChunkBytes);
        mma(sums + first / 2, chunk.steps[step], x[0], x[1]);
        mma(sums + first / 2, chunk.steps[step + 1], x[2], x[3]);
      }
    }
  });
}

__global__ void __launch_bounds__(kProducerThreads + kMaxGroupRowTiles * kWarpLanes, 1)
    multiply_groups(const __grid_constant__ GroupedParams p) {
  Pipeline pipeline(p);
  const int warp = warp_index() - kProducerWarps;
  if (warp < 0) return pipeline.produce<kMaxMmaPicks, Reuse::Never>();

  const int own_place = lane_index() % 8 * kPickChunkBytes + (lane_index() / 8 ^ lane_index() % 8) * 16;
  pipeline.for_each_job([&](const Group& group, int first_row_tile) {
    float totals[1][kSums] = {};
    float span[kSums] = {};
#pragma unroll 1
    for (int column_tile = 0; column_tile < p.product.column_tiles; ++column_tile) {
      const std::byte* tile = pipeline.weights.wait_for_data() + warp * p.product.tile_bytes;
      const uint32_t x_address = shared_address(pipeline.x.wait_for_data()) + own_place;
      float sums[kSums] = {};
      visit_tile(p.product.dtype, [&]<class Tile>(std::type_identity<Tile>) {
        multiply_tile(*reinterpret_cast<const Tile*>(tile), p.product.shrink, x_address,
                      p.group_picks * kPickChunkBytes, group.count, sums);
      });
      pipeline.weights.release(pipeline.weights.stage());
      pipeline.weights.advance();
      pipeline.x.release(pipeline.x.stage());
      pipeline.x.advance();
#pragma unroll
      for (int i = 0; i < kSums; ++i) span[i] += sums[i];
      if (column_tile % kStrands != kStrands - 1 && column_tile + 1 < p.product.column_tiles) continue;
#pragma unroll
      for (int i = 0; i < kSums; ++i) totals[0][i] += std::exchange(span[i], 0);
    }
    pipeline.finish(group, first_row_tile + warp, totals);
  });
}

}  // namespace

Kernel<GroupedParams> grouped_mma_kernel() { return multiply_groups; }

}  // namespace temper::cuda
