// The matmul of prompt rows where there is no wgmma, on f16 tiles.
//
// A block owns 256 rows by 128 tokens, and each of its eight warps 64 by 64 of those: square, so that a warp reads
// the least from shared memory for its arithmetic.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/linear/epilogue.cuh"
#include "backends/cuda/linear/low_rank.cuh"

namespace temper::cuda {
namespace {

constexpr int kWarpRowTiles = 4;
constexpr int kWarpTokens = 64;
constexpr int kTileVectors = sizeof(HalfTile) / 16;

struct Stage {
  HalfTile tiles[kTiledRowTiles];
  uint4 x[kTiledTokens][8];

  // Swizzled, so that the same columns of eight tokens lie in different banks.
  TEMPER_DEVICE_INLINE uint4* x_vector(int token, int vector) { return &x[token][vector ^ (token % 8)]; }
};
static_assert(sizeof(Stage) == kTiledStageBytes);

// An adapter's chunks follow the weights'.
TEMPER_DEVICE_INLINE void request(const Product& p, Stage& stage, int first_row_tile, int first_token, int index) {
  const bool in_adapter = index >= p.weights.column_tiles;
  const PackedMatrix& weights = in_adapter ? p.low_rank.up : p.weights;
  const Activations& x = in_adapter ? p.low_rank.hidden : p.x;
  const int adapter_index = index - p.weights.column_tiles;
  const int chunk = in_adapter ? low_rank_tile(p.low_rank, adapter_index) : index;
  if (chunk < weights.column_tiles) {
#pragma unroll
    for (int done = 0; done < kTiledRowTiles * kTileVectors; done += kTiledThreads) {
      const int i = done + threadIdx.x;
      const HalfTile& tile = half_tile(weights, min(first_row_tile + i / kTileVectors, weights.row_tiles - 1), chunk);
      copy_16(reinterpret_cast<uint4*>(stage.tiles) + i, reinterpret_cast<const uint4*>(&tile) + i % kTileVectors);
    }
    const int vector = threadIdx.x % 8;
    const int column = (in_adapter ? low_rank_column(p.low_rank, adapter_index) : chunk * kChunkColumns) + 8 * vector;
    const bool present = column < (in_adapter ? p.low_rank.ranks : weights.columns);
#pragma unroll
    for (int done = 0; done < kTiledTokens; done += kTiledThreads / 8) {
      const int token = done + threadIdx.x / 8;
      copy_16(stage.x_vector(token, vector),
              element<half>(x, min(first_token + token, p.tokens - 1), present ? column : 0), present);
    }
  }
  commit_copies();
}

template <int kStages>
__global__ void __launch_bounds__(kTiledThreads, 1) tiled_product(const __grid_constant__ Product p) {
  let_next_kernel_start();
  wait_for_inputs();
  auto* stages = reinterpret_cast<Stage*>(dynamic_shared_memory());
  const int first_token = blockIdx.x * kTiledTokens;
  const int first_row_tile = blockIdx.y * kTiledRowTiles;
  const int own_row_tile = warp_index() / 2 * kWarpRowTiles;
  const int own_token = warp_index() % 2 * kWarpTokens;

  for (int chunk = 0; chunk < kStages - 1; ++chunk) request(p, stages[chunk], first_row_tile, first_token, chunk);
  TileSums<kWarpTokens> sums[kWarpRowTiles];
#pragma unroll
  for (int i = 0; i < kWarpRowTiles; ++i) sums[i].start(p, first_row_tile + own_row_tile + i, first_token + own_token);

#pragma unroll 1
  for (int chunk = 0; chunk < p.weights.column_tiles + low_rank_chunks(p.low_rank); ++chunk) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    request(p, stages[(chunk + kStages - 1) % kStages], first_row_tile, first_token, chunk + kStages - 1);
    Stage& stage = stages[chunk % kStages];
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      FragmentA weights[kWarpRowTiles];
#pragma unroll
      for (int i = 0; i < kWarpRowTiles; ++i) weights[i] = stage.tiles[own_row_tile + i].steps[step][lane_index()];
      if (chunk >= p.weights.column_tiles) keep_own_rows(weights, p.low_rank, chunk - p.weights.column_tiles);
#pragma unroll
      for (int token = 0; token < kWarpTokens; token += 16) {
        uint32_t x[4];
        const int lane = lane_index();
        load_matrices(
            x, shared_address(stage.x_vector(own_token + token + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2)));
#pragma unroll
        for (int i = 0; i < kWarpRowTiles; ++i) {
          mma(&sums[i].values[token / 2], weights[i], x[0], x[1]);
          mma(&sums[i].values[token / 2 + 4], weights[i], x[2], x[3]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kWarpRowTiles; ++i) sums[i].finish(p, first_row_tile + own_row_tile + i, first_token + own_token);
}

}  // namespace

Kernel<Product> tiled_kernel(int stages) { return stages == 2 ? tiled_product<2> : tiled_product<3>; }

}  // namespace temper::cuda
