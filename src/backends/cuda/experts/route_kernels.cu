#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/experts/picking.cuh"
#include "backends/cuda/rows/norm.cuh"

namespace temper::cuda {
namespace {

TEMPER_DEVICE_INLINE float add_products(float4 a, float4 b, float sum) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Decode rows, where the time is all latency. A warp owns one logit of one row, and has its line of the router in
// registers before the previous kernel ends. It posts the logit with a flag in the same word, so that the row's last
// block can wait for the data itself: that is one trip to L2, where a fence and a counter would be three.
__global__ void __launch_bounds__(kRouteRowThreads, 2) route_row(const __grid_constant__ RouteRowParams p) {
  constexpr int kHeld = 16;
  constexpr uint64_t kPosted = uint64_t{1} << 32;
  let_next_kernel_start();
  const int experts = p.picking.experts;
  const int vectors = p.input.width / 4;
  const unsigned row_blocks = (experts + kRouteRowExperts - 1) / kRouteRowExperts;
  const int64_t row = blockIdx.x / row_blocks;
  const unsigned block = blockIdx.x % row_blocks;
  const int expert = block * kRouteRowExperts + warp_index();

  const float4* line = reinterpret_cast<const float4*>(p.router) + int64_t{min(expert, experts - 1)} * vectors;
  float4 held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int vector = i * kWarpLanes + lane_index();
    held[i] = vector < vectors ? __ldcs(line + vector) : float4{};
  }
  for (int vector = kHeld * kWarpLanes + 8 * lane_index(); vector < vectors; vector += 8 * kWarpLanes) {
    prefetch_line(line + vector);
  }
  if (blockIdx.x == 0 && p.picking.bias != nullptr && 32 * threadIdx.x < experts) {
    prefetch_line(p.picking.bias + 32 * threadIdx.x);
  }

  auto* x = reinterpret_cast<float4*>(dynamic_shared_memory());
  if (p.input.gain != nullptr) {
    normalize_row<true>(p.input, row, kRouteRowThreads, wait_for_inputs, [&](int column, float4 values) {
      x[column / 4] = values;
      if (block == 0) store(p.normalized, row, column, values);
    });
  } else {
    wait_for_inputs();
    const auto* source = reinterpret_cast<const float4*>(p.input.x + row * p.input.row_stride);
    for (int vector = threadIdx.x; vector < vectors; vector += kRouteRowThreads) x[vector] = source[vector];
  }
  __syncthreads();

  float sums[4] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int vector = i * kWarpLanes + lane_index();
    if (vector < vectors) sums[i % 4] = add_products(held[i], x[vector], sums[i % 4]);
  }
#pragma unroll 8
  for (int vector = kHeld * kWarpLanes + lane_index(); vector < vectors; vector += kWarpLanes) {
    sums[0] = add_products(line[vector], x[vector], sums[0]);
  }
  const float logit = warp_reduce((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum{});
  volatile uint64_t* mailboxes = p.mailboxes + row * experts;
  if (lane_index() == 0 && expert < experts) mailboxes[expert] = kPosted | __float_as_uint(logit);
  if (block != row_blocks - 1 || warp_index() != 0) return;

  route(p.picking, row, reinterpret_cast<float*>(x + vectors), [&](float* logits, int count) {
    for (uint64_t posted = 0; (posted & kPosted) == 0;) {
      posted = kPosted;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const int own = i * kWarpLanes + lane_index();
        const uint64_t letter = own < experts ? mailboxes[own] : kPosted | __float_as_uint(-kInfinity);
        logits[i] = __uint_as_float(static_cast<uint32_t>(letter));
        posted &= letter;
      }
    }
#pragma unroll 1
    for (int own = lane_index(); own < experts; own += kWarpLanes) mailboxes[own] = 0;
  });
}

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
  auto* shared = reinterpret_cast<float*>(dynamic_shared_memory() + warp_index() * experts * kPickingBytes);
  route(p.picking, row, shared, [&](float* logits, int count) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int own = i * kWarpLanes + lane_index();
      logits[i] = own < experts ? p.logits[row * experts + own] : -kInfinity;
    }
  });
}

}  // namespace

Kernel<RouteRowParams> route_row_kernel() { return route_row; }
Kernel<LogitsParams> logits_kernel() { return multiply_logits; }
Kernel<PickParams> pick_kernel() { return pick_rows; }

}  // namespace temper::cuda
