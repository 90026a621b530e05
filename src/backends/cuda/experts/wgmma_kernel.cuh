#pragma once

// Groups of up to 128 prompt picks on Hopper. Each of eight consumer warps owns two row tiles, and decodes half a chunk
// of them in registers while wgmma multiplies the last. Groups are ragged, so each job takes the narrower of two widths
// that holds it.

#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/experts/pipeline.cuh"
#include "backends/cuda/weights/tiles.cuh"

namespace temper::cuda {

#if TEMPER_HOPPER

constexpr int kWarpRowTiles = 2;
constexpr int kHalfSteps = kChunkSteps / 2;

template <class Tile, int kPicks>
TEMPER_DEVICE_INLINE void multiply_job(const GroupedParams& p, Pipeline& pipeline, const Group& group,
                                       int first_row_tile, int warp) {
  float sums[kWarpRowTiles][kPicks / 2] = {};
  keep_in_registers(sums);
  FragmentA halves[2][kWarpRowTiles][kHalfSteps] = {};  // One is decoded while the tensor cores read the other.
  int busy_stage = -1;

  __builtin_assume(p.product.column_tiles > 0);
#pragma unroll 1
  for (int column_tile = 0; column_tile < p.product.column_tiles; ++column_tile) {
    const Tile* tiles = reinterpret_cast<const Tile*>(pipeline.weights.wait_for_data()) + warp * kWarpRowTiles;
#pragma unroll
    for (int index = 0; index < 2 * Tile::kChunks; ++index) {
      const int half_index = index % 2;
#pragma unroll
      for (int i = 0; i < kWarpRowTiles; ++i) {
        const Chunk chunk = load_shrunk(tiles[i], index / 2, p.product.shrink);  // The other half is dropped.
#pragma unroll
        for (int step = 0; step < kHalfSteps; ++step)
          halves[half_index][i][step] = chunk.steps[kHalfSteps * half_index + step];
      }
      keep_in_registers(halves[half_index]);
      if (half_index == 0) {
        pipeline.x.wait_for_data();
        fence_shared_for_async();  // The producers' copies are ordinary writes.
      }
      wgmma_wait<0>();
      keep_in_registers(halves[1 - half_index]);

      const auto x = SharedMatrix::swizzled(pipeline.x.data()).advanced(32 * kHalfSteps * half_index);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kHalfSteps; ++step) {
#pragma unroll
        for (int i = 0; i < kWarpRowTiles; ++i)
          wgmma<kPicks>(sums[i], halves[half_index][i][step], x.advanced(32 * step));
      }
      wgmma_commit();
      if (half_index == 0) {
        if (busy_stage >= 0) pipeline.x.release(busy_stage);
        busy_stage = pipeline.x.stage();
      } else {
        pipeline.x.advance();
      }
    }
    pipeline.weights.release(pipeline.weights.stage());
    pipeline.weights.advance();
  }
  wgmma_wait<0>();
  keep_in_registers(halves[1]);
  pipeline.x.release(busy_stage);
  keep_in_registers(sums);
  pipeline.finish(group, first_row_tile + warp * kWarpRowTiles, sums);
}

#endif

template <class Tile>
__global__ void __launch_bounds__(kGroupedWgmmaThreads, 1)
    multiply_wide_groups([[maybe_unused]] const __grid_constant__ GroupedParams p) {
#if TEMPER_HOPPER
  Pipeline pipeline(p);
  const int warp = warp_index() - kProducerWarps;
  if (warp < 0) {
    shrink_registers<56>();
    pipeline.produce<kMaxGroupPicks, Reuse::Likely>();
  } else {
    grow_registers<224>();
    pipeline.for_each_job([&](const Group& group, int first_row_tile) {
      if (__shfl_sync(kAllLanes, group.count, 0) <= kMaxGroupPicks / 2) {
        multiply_job<Tile, kMaxGroupPicks / 2>(p, pipeline, group, first_row_tile, warp);
      } else {
        multiply_job<Tile, kMaxGroupPicks>(p, pipeline, group, first_row_tile, warp);
      }
    });
  }
#endif
}

// TEMPER_INSTANTIATE(Q4_K, Tile<quant::Q4_K>)
#define TEMPER_INSTANTIATE(name, tile)                        \
  template <>                                                 \
  Kernel<GroupedParams> grouped_wgmma_kernel<DType::name>() { \
    return multiply_wide_groups<tile>;                        \
  }

}  // namespace temper::cuda
