// The experts of one decode row, or of a few rows each on its own: one launch a product, with nothing sorted.
//
// A "line" is one row tile of one pick's expert. A block owns a run of lines, which for a product that is mixed holds
// every slot of its row tiles, so the weighted sum never leaves the block. Its tiles are dealt out to the warps in
// turn, and each warp feeds itself through a ring of its own, most often deep enough to ask for them all at once.
//
// The gated launch lets the next kernel start only once the picks are known to be complete. The mixed launch can then
// fetch its weights while the gated one still runs.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/experts/params.h"
#include "backends/cuda/linear/epilogue.cuh"
#include "backends/cuda/weights/tile_loop.cuh"

namespace temper::cuda {
namespace {

struct Line {
  int slot;
  int row_tile;
};

// Copies the row's lines of x, with zeros up to the edge of the last tile.
TEMPER_DEVICE_INLINE void request_x(const ExpertProduct& p, std::byte* target, int64_t first_line, int lines) {
  const int vectors = p.column_tiles * p.tile_chunks * kChunkColumns / 8;
#pragma unroll 1
  for (int i = threadIdx.x; i < lines * vectors; i += kRowThreads) {
    const int column = i % vectors * 8;
    const bool present = column < p.columns;
    copy_16(target + 16 * i, element<half>(p.x, first_line + i / vectors, present ? column : 0), present);
  }
  commit_copies();
}

// Every column of the tensor cores' step is the same x.
template <class Tile>
TEMPER_DEVICE_INLINE float2 multiply_tile(const Tile& tile, const Shrink& shrink, uint32_t x_address) {
  float sums[4] = {};
  for_each_chunk(tile, shrink, [&](int index, const Chunk& chunk) {
#pragma unroll
    for (int step = 0; step < kChunkSteps; step += 2) {
      uint32_t x[4];
      load_matrices(x, x_address + 2 * (index * kChunkColumns + 16 * step));
      mma(sums, chunk.steps[step], x[0], x[1]);
      mma(sums, chunk.steps[step + 1], x[2], x[3]);
    }
  });
  return {shrink.unit * sums[0], shrink.unit * sums[2]};
}

__global__ void __launch_bounds__(kRowThreads, 2) multiply_row(const __grid_constant__ RowParams p) {
  const ExpertProduct& product = p.product;
  const int used = p.mixing.used;
  const int64_t row = blockIdx.y;
  const int warp = warp_index();
  std::byte* shared = dynamic_shared_memory();
  if (!product.gated) let_next_kernel_start();

  const unsigned step = product.gated ? 1 : used;  // Lines are shared out in runs of this many.
  const auto share_start = [&](unsigned block) { return block * (used * product.row_tiles / step) / gridDim.x * step; };
  const int first_line = share_start(blockIdx.x);
  const int lines = share_start(blockIdx.x + 1) - first_line;
  const auto line_at = [&](int index) {
    const unsigned line = first_line + min(index, lines - 1);
    const unsigned divisor = product.gated ? product.row_tiles : used;
    const int major = line / divisor;
    const int minor = line % divisor;
    return product.gated ? Line{major, minor} : Line{minor, major};
  };

  // Lane n works out where the warp's n-th tile and its x lie.
  const int own_tiles = (lines * product.column_tiles - warp + kRowWarps - 1) / kRowWarps;
  const unsigned lane_tile = lane_index() * kRowWarps + warp;
  const Line lane_line = line_at(lane_tile / product.column_tiles);
  const int lane_column = lane_tile % product.column_tiles;
  const int lane_x = ((product.gated ? 0 : lane_line.slot) * product.column_tiles + lane_column) * product.tile_chunks *
                     kChunkColumns * 2;

  Barrier* filled = reinterpret_cast<Barrier*>(shared) + warp * p.stages;
  if (lane_index() < p.stages) filled[lane_index()].init(kWarpCopyArrivals);
  fence_shared_for_async();
  __syncwarp();
  const auto stage_at = [&](int stage) {
    return shared + p.ring_offset + (stage * kRowWarps + warp) * product.tile_bytes;
  };
  int64_t lane_source = 0;
  const auto request = [&](int index, int stage) {
    warp_copy<Reuse::Never>(stage_at(stage), product.tiles + __shfl_sync(kAllLanes, lane_source, index),
                            product.tile_bytes, filled[stage]);
  };

  if (!p.picks_are_ready) wait_for_inputs();
  const int64_t expert = __ldcg(p.picks + row * used + lane_line.slot);
  lane_source =
      ((expert * product.row_tiles + lane_line.row_tile) * product.column_tiles + lane_column) * product.tile_bytes;
#pragma unroll 1
  for (int index = 0; index < min(own_tiles, p.stages); ++index) request(index, index);
  if (product.gated) let_next_kernel_start();

  // At the end a thread finishes one pair of rows of one line.
  const int end_index = threadIdx.x / kQuads;
  const Line end_line = line_at(end_index);
  const int end_pair = end_line.row_tile * kQuads + threadIdx.x % kQuads;
  const int64_t end_output = row * p.mixing.outputs + 2 * end_pair;
  if (p.picks_are_ready) wait_for_inputs();
  request_x(product, shared + p.x_offset, product.gated ? row : row * used, step);
  float weight = 0;
  float2 residual{};
  if (!product.gated && end_index < lines) {
    weight = p.mixing.weights[row * used + end_line.slot];
    if (p.mixing.residual != nullptr) residual = *reinterpret_cast<const float2*>(p.mixing.residual + end_output);
  }
  wait_for_copies<0>();
  __syncthreads();

  auto* sums = reinterpret_cast<float2*>(shared + p.sums_offset);  // [tile][pair of rows]
  const uint32_t x_start = shared_address(shared + p.x_offset) + lane_index() / 8 * 16;
  RingCursor cursor;
#pragma unroll 1
  for (int index = 0; index < own_tiles; ++index, cursor.advance(p.stages)) {
    const uint32_t x_address = x_start + __shfl_sync(kAllLanes, lane_x, index);
    filled[cursor.stage].wait(cursor.parity);
    float2 pair;
    visit_tile(product.dtype, [&]<class Tile>(std::type_identity<Tile>) {
      pair = multiply_tile(*reinterpret_cast<const Tile*>(stage_at(cursor.stage)), product.shrink, x_address);
    });
    if (quad_lane() == 0) sums[(index * kRowWarps + warp) * kQuads + quad_index()] = pair;
    __syncwarp();
    if (index + p.stages < own_tiles) request(index + p.stages, cursor.stage);
  }
  __syncthreads();

  const int line_sums = product.column_tiles * kQuads;
  float2* own_sums = sums + end_index * line_sums + threadIdx.x % kQuads;
  float2 total{};
  if (end_index < lines) {
#pragma unroll 4
    for (int column = 0; column < product.column_tiles; ++column) total = total + own_sums[column * kQuads];
    if (product.gated) store(p.hidden, row * used + end_line.slot, end_pair, silu(total.x) * total.y);
    *own_sums = {weight * total.x, weight * total.y};
  }
  if (product.gated) return;
  __syncthreads();
  if (end_index >= lines || end_line.slot != 0) return;
  total = {};
#pragma unroll 4
  for (int slot = 0; slot < used; ++slot) total = total + own_sums[slot * line_sums];
  *reinterpret_cast<float2*>(p.mixing.out + end_output) = total + residual;
}

}  // namespace

Kernel<RowParams> row_kernel() { return multiply_row; }

}  // namespace temper::cuda
