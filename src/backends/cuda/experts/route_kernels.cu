#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/experts/picking.cuh"

namespace temper::cuda {
namespace {

// Prompt rows: a plain f32 product. A block owns 32 rows by 32 experts. Each warp sums that whole tile over an eighth
// of every stage's depth, 4 by 8 to a lane, so that even a short prompt makes work for many warps.
__global__ void __launch_bounds__(kLogitsThreads, 2) multiply_logits(const __grid_constant__ LogitsParams p) {
  constexpr int kVectors = kLogitsDepth / 4;
  constexpr int kWarps = kLogitsThreads / kWarpLanes;
  struct Stage {
    float4 x[kLogitsTile][kVectors + 1];  // The spare vector staggers banks.
    float4 router[kLogitsTile][kVectors + 1];
  };
  static_assert(2 * sizeof(Stage) == kLogitsSharedBytes && kVectors == kWarpLanes);
  let_next_kernel_start();
  wait_for_inputs();
  auto* stages = reinterpret_cast<Stage*>(dynamic_shared_memory());
  const int first_row = blockIdx.x * kLogitsTile;
  const int first_expert = blockIdx.y * kLogitsTile;
  const int warp = warp_index();

  const auto request = [&](int depth) {
    Stage& stage = stages[depth / kLogitsDepth % 2];
    const bool present = depth + 4 * lane_index() < p.width;
    const int column = present ? depth + 4 * lane_index() : 0;
#pragma unroll
    for (int done = 0; done < kLogitsTile; done += kWarps) {
      const int line = done + warp;
      copy_16(&stage.x[line][lane_index()], p.x + int64_t{min(first_row + line, p.rows - 1)} * p.width + column,
              present);
      copy_16(&stage.router[line][lane_index()],
              p.router + int64_t{min(first_expert + line, p.experts - 1)} * p.width + column, present);
    }
    commit_copies();
  };

  float sums[4][8] = {};  // Rows 8i + lane / 4, and experts 4j + lane % 4.
  request(0);
#pragma unroll 1
  for (int depth = 0; depth < p.width; depth += kLogitsDepth) {
    wait_for_copies<0>();
    __syncthreads();
    if (depth + kLogitsDepth < p.width) request(depth + kLogitsDepth);
    const Stage& stage = stages[depth / kLogitsDepth % 2];
#pragma unroll 2
    for (int vector = warp; vector < kVectors; vector += kWarps) {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          sums[i][j] = add_products(stage.x[8 * i + lane_index() / 4][vector],
                                    stage.router[4 * j + lane_index() % 4][vector], sums[i][j]);
        }
      }
    }
  }

  __syncthreads();
  auto* of_warps = reinterpret_cast<float (*)[kLogitsTile][kLogitsTile + 4]>(stages);
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    of_warps[warp][i / 8 * 8 + lane_index() / 4][i % 8 * 4 + lane_index() % 4] = sums[i / 8][i % 8];
  }
  __syncthreads();
  for (int row = warp; row < kLogitsTile && first_row + row < p.rows; row += kWarps) {
    float logit = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) logit += of_warps[other][row][lane_index()];
    const int expert = first_expert + lane_index();
    if (expert < p.experts) p.logits[int64_t{first_row + row} * p.experts + expert] = logit;
  }
}

// A warp owns a row.
__global__ void __launch_bounds__(kPickWarps* kWarpLanes) pick_rows(const __grid_constant__ PickParams p) {
  let_next_kernel_start();
  wait_for_inputs();
  const int experts = p.picking.experts;
  const int64_t row = int64_t{blockIdx.x} * kPickWarps + warp_index();
  if (row >= p.rows) return;
  auto* shared = reinterpret_cast<float*>(dynamic_shared_memory()) + warp_index() * picking_floats(experts);
  const Pick pick = pick_experts(p.picking, shared, [&](int first) {
    const auto at = [&](int i) { return first + i < experts ? p.logits[row * experts + first + i] : -kInfinity; };
    return float4{at(0), at(1), at(2), at(3)};
  });
  store_pick(p.picking, row, pick);
}

}  // namespace

Kernel<LogitsParams> logits_kernel() { return multiply_logits; }
Kernel<PickParams> pick_kernel() { return pick_rows; }

}  // namespace temper::cuda
