#pragma once

// The matmul of prompt rows on Hopper. Weights stay packed all the way into shared memory, and are decoded in
// registers as wgmma's left operand; tokens come through a tensor map as its right.
//
// A block works through output blocks of 8 * kRowTiles row tiles by kTokens tokens. Each of eight consumer warps owns
// kRowTiles row tiles, so no weight is decoded twice, and it decodes one chunk while the last is being multiplied. One
// producer warp brings chunks of x and another brings weight tiles, each running ahead into the next output block.

#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/linear/epilogue.cuh"
#include "backends/cuda/weights/visit_tile.cuh"

namespace temper::cuda {

#if TEMPER_HOPPER

// A ring of stages between one producer and the consumer warps.
struct StageBarriers {
  Barrier filled[kWgmmaMaxStages];
  Barrier drained[kWgmmaMaxStages];

  TEMPER_DEVICE_INLINE void release(int stage) {
    if (lane_index() == 0) drained[stage].arrive();
  }
};

// Calls visit(first row tile, first token) for this block's output blocks. The order keeps the blocks that run
// together within a band of rows, so that they share both operands in L2.
template <int kBlockRowTiles, int kTokens, class Visit>
TEMPER_DEVICE_INLINE void for_each_output_block(const Product& p, Visit visit) {
  constexpr unsigned kBand = 16;
  const unsigned row_blocks = (p.weights.row_tiles + kBlockRowTiles - 1) / kBlockRowTiles;
  const unsigned token_blocks = (p.tokens + kTokens - 1) / kTokens;
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < row_blocks * token_blocks; index += gridDim.x) {
    const unsigned band_start = index / (kBand * token_blocks) * kBand;
    const unsigned band_height = min(kBand, row_blocks - band_start);
    const unsigned in_band = index - band_start * token_blocks;
    visit((band_start + in_band % band_height) * kBlockRowTiles, in_band / band_height * kTokens);
  }
}

template <class Tile, int kRowTiles, int kTokens>
class WgmmaBlock {
 public:
  TEMPER_DEVICE_INLINE explicit WgmmaBlock(const WgmmaParams& p)
      : p_(p),
        x_(dynamic_shared_memory()),
        tiles_(reinterpret_cast<Tile*>(x_ + p.x_stages * kXStageBytes)),
        x_ring_(*reinterpret_cast<StageBarriers*>(tiles_ + p.weight_stages * kBlockRowTiles)),
        tile_ring_((&x_ring_)[1]) {
    if (threadIdx.x < 2 * kWgmmaMaxStages) {
      StageBarriers& ring = threadIdx.x < kWgmmaMaxStages ? x_ring_ : tile_ring_;
      ring.filled[threadIdx.x % kWgmmaMaxStages].init(1);
      ring.drained[threadIdx.x % kWgmmaMaxStages].init(kWgmmaConsumerWarps);
      fence_shared_for_async();
    }
    __syncthreads();
  }

  // One thread.
  TEMPER_DEVICE_INLINE void bring_tokens() {
    RingCursor cursor;
    for_each_output_block<kBlockRowTiles, kTokens>(p_.product, [&](int /*row_tile*/, int first_token) {
      const auto bring = [&](const CUtensorMap& map, int chunks) {
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; ++chunk) {
          Barrier& filled = x_ring_.filled[cursor.stage];
          x_ring_.drained[cursor.stage].wait(cursor.parity ^ 1);
          filled.arrive_and_expect(kXStageBytes);
          copy_box(x_ + cursor.stage * kXStageBytes, &map, first_token, chunk * kChunkColumns, filled);
          cursor.advance(p_.x_stages);
        }
      };
      bring(p_.x_map, p_.product.weights.column_tiles * Tile::kChunks);
      bring(p_.hidden_map, p_.product.low_rank.up.column_tiles);
    });
  }

  // One warp, a lane to a row tile. Past the last row tile it brings that one again, and nothing is stored from it.
  TEMPER_DEVICE_INLINE void bring_weights() {
    const PackedMatrix& weights = p_.product.weights;
    RingCursor cursor;
    for_each_output_block<kBlockRowTiles, kTokens>(p_.product, [&](int first_row_tile, int first_token) {
      prefetch_residual(first_row_tile * kTileRows, first_token);
      const int64_t row_tile = min(first_row_tile + lane_index(), weights.row_tiles - 1);
      const Tile* source = reinterpret_cast<const Tile*>(weights.tiles) + row_tile * weights.column_tiles;
#pragma unroll 1
      for (int index = 0; index < weights.column_tiles; ++index) {
        Barrier& filled = tile_ring_.filled[cursor.stage];
        tile_ring_.drained[cursor.stage].wait(cursor.parity ^ 1);
        if (lane_index() == 0) filled.arrive_and_expect(kBlockRowTiles * sizeof(Tile));
        __syncwarp();
        if (lane_index() < kBlockRowTiles) {
          copy_bulk(tiles_ + cursor.stage * kBlockRowTiles + lane_index(), source + index, sizeof(Tile), filled);
        }
        cursor.advance(p_.weight_stages);
      }
    });
  }

  TEMPER_DEVICE_INLINE void multiply(int warp) {
    RingCursor x_cursor;
    RingCursor tile_cursor;
    for_each_output_block<kBlockRowTiles, kTokens>(p_.product, [&](int first_row_tile, int first_token) {
      const int own_row_tile = first_row_tile + warp * kRowTiles;
      TileSums<kTokens> sums[kRowTiles];
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) sums[i].start(p_.product, own_row_tile + i, first_token);
#pragma unroll
      for (auto& of_tile : sums) keep_in_registers(of_tile.values);

      Chunk chunks[2][kRowTiles];  // One set is decoded while the tensor cores read the other.
      int busy_stage = -1;
      const auto retire = [&](Chunk(&busy)[kRowTiles]) {
        wgmma_wait<0>();
#pragma unroll
        for (Chunk& chunk : busy) keep_in_registers(chunk.steps);
        if (busy_stage >= 0) x_ring_.release(busy_stage);
      };

      const auto issue = [&](Chunk(&ready)[kRowTiles]) {
        const auto x = SharedMatrix::swizzled(x_ + x_cursor.stage * kXStageBytes);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < kChunkSteps; ++step) {
#pragma unroll
          for (int i = 0; i < kRowTiles; ++i)
            wgmma<kTokens>(sums[i].values, ready[i].steps[step], x.advanced(32 * step));
        }
        wgmma_commit();
        busy_stage = x_cursor.stage;
        x_cursor.advance(p_.x_stages);
      };

      __builtin_assume(p_.product.weights.column_tiles > 0);
#pragma unroll 1
      for (int index = 0; index < p_.product.weights.column_tiles; ++index) {
        tile_ring_.filled[tile_cursor.stage].wait(tile_cursor.parity);
        const Tile* tiles = tiles_ + tile_cursor.stage * kBlockRowTiles + warp * kRowTiles;
#pragma unroll
        for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
          Chunk(&next)[kRowTiles] = chunks[chunk % 2];
          if (Tile::kChunks == 1) retire(next);  // With nothing to decode, one set is enough.
#pragma unroll
          for (int i = 0; i < kRowTiles; ++i) next[i] = tiles[i].load(chunk);
#pragma unroll
          for (int i = 0; i < kRowTiles; ++i) keep_in_registers(next[i].steps);
          x_ring_.filled[x_cursor.stage].wait(x_cursor.parity);
          if (Tile::kChunks > 1) retire(chunks[1 - chunk % 2]);

          issue(next);
        }
        tile_ring_.release(tile_cursor.stage);
        tile_cursor.advance(p_.weight_stages);
      }
      retire(chunks[(Tile::kChunks - 1) % 2]);

      // An adapter's few tiles come straight from L2.
      const PackedMatrix& up = p_.product.low_rank.up;
#pragma unroll 1
      for (int index = 0; index < up.column_tiles; ++index) {
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i)
          chunks[0][i] = half_tile(up, min(own_row_tile + i, up.row_tiles - 1), index).load(0);
#pragma unroll
        for (Chunk& chunk : chunks[0]) keep_in_registers(chunk.steps);
        x_ring_.filled[x_cursor.stage].wait(x_cursor.parity);
        issue(chunks[0]);
        retire(chunks[0]);
      }
#pragma unroll
      for (auto& of_tile : sums) keep_in_registers(of_tile.values);
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) sums[i].finish(p_.product, own_row_tile + i, first_token);
    });
  }

 private:
  static constexpr int kBlockRowTiles = kWgmmaConsumerWarps * kRowTiles;
  static constexpr int kXStageBytes = kTokens * kChunkColumns * 2;

  // All blocks start an output block at about the same time, and would otherwise wait on memory together.
  TEMPER_DEVICE_INLINE void prefetch_residual(int first_row, int first_token) const {
    constexpr int kLines = kBlockRowTiles * kTileRows / 32;
    const Product& product = p_.product;
    const int row = first_row + lane_index() % kLines * 32;
    if (product.epilogue.residual == nullptr || row >= product.weights.rows) return;
#pragma unroll 1
    for (int token = first_token + lane_index() / kLines; token < min(first_token + kTokens, product.tokens);
         token += kWarpLanes / kLines) {
      prefetch_line(product.epilogue.residual + token * product.epilogue.out.row_stride + row);
    }
  }

  const WgmmaParams& p_;
  std::byte* x_;
  Tile* tiles_;
  StageBarriers& x_ring_;
  StageBarriers& tile_ring_;
};

#endif

template <class Tile, int kRowTiles, int kTokens>
__global__ void __launch_bounds__(kWgmmaThreads, 1)
    wgmma_product([[maybe_unused]] const __grid_constant__ WgmmaParams p) {
#if TEMPER_HOPPER
  let_next_kernel_start();
  WgmmaBlock<Tile, kRowTiles, kTokens> block(p);
  const int warp = warp_index();
  wait_for_inputs();  // The weights too may be an input: tiles that the previous kernel expanded.
  if (warp >= kWgmmaConsumerWarps) {
    shrink_registers<40>();
    if (warp == kWgmmaConsumerWarps) block.bring_weights();
    if (warp == kWgmmaConsumerWarps + 1 && lane_index() == 0) block.bring_tokens();
  } else {
    grow_registers<232>();
    block.multiply(warp);
  }
#endif
}

}  // namespace temper::cuda
