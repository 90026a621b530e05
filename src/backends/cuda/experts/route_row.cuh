#pragma once

// The routing of decode rows, where the time is all latency: a job of linear/stream_kernel.cuh.
//
// A block owns some experts of one row, and its teams take them in turn. It posts the logits, and the row's last block
// picks.

#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/experts/picking.cuh"
#include "backends/cuda/linear/stream_ring.cuh"
#include "backends/cuda/rows/norm.cuh"

namespace temper::cuda {

// A block's place in the job.
struct RouterShare {
  TEMPER_DEVICE_INLINE explicit RouterShare(const StreamJob& job) {
    const unsigned block = blockIdx.x - job.first_block;
    const unsigned rows_before = job.by_shares.divide(block);
    row = job.first_token + rows_before;
    first_expert = (block - rows_before * job.shares) * job.router.block_experts;
    experts = min(job.router.picking.experts - first_expert, job.router.block_experts);
  }

  int row;
  int first_expert;
  int experts;
};

TEMPER_DEVICE_INLINE void prefetch_router(const StreamJob& job) {
  const RouterShare share(job);
  if (share.row != job.first_token) return;
  prefetch_bytes(job.router.matrix + int64_t{share.first_expert} * job.norm.width, 4 * share.experts * job.norm.width);
}

// Waits for the logits of four experts.
TEMPER_DEVICE_INLINE float4 collect_logits(const float* posts, int first, int experts) {
  float logits[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
  await<float>(
      logits, kEndlessPatience, [&](int i) { return posts + first + i; }, [&](int i) { return first + i < experts; });
  return {logits[0], logits[1], logits[2], logits[3]};
}

// All workers call this. A team has the start of its first line of the router in registers before it calls wait().
template <class Shape, class Wait>
TEMPER_DEVICE_INLINE void post_logits(const StreamJob& job, const RouterShare& share, float* posts, Wait wait) {
  constexpr int kTeamThreads = kStrands * kWarpLanes;
  constexpr int kHeld = 4;
  const Router& router = job.router;
  const int vectors = job.norm.width / 4;
  const int own_vector = threadIdx.x % kTeamThreads;
  const int warp = warp_index();

  float4 held[kHeld];
  const auto request = [&](int expert, int first) {
    const auto* line = reinterpret_cast<const float4*>(router.matrix) + int64_t{share.first_expert + expert} * vectors;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int vector = first + i * kTeamThreads + own_vector;
      held[i] = expert < share.experts && vector < vectors ? __ldg(line + vector) : float4{};
    }
  };
  request(warp / kStrands, 0);

  auto* x = reinterpret_cast<float4*>(dynamic_shared_memory() + kStreamWorkOffset);
  if (job.norm.gain != nullptr) {
    normalize_row<RowLoads::AwaitedVectors, Shape::kIsSolo ? kStreamNormVectors : 1, Shape::kIsSolo>(
        job.norm, share.row, kStreamWorkers, wait, [&](int column, float4 values) {
          x[column / 4] = values;
          if (share.first_expert == 0) post(job.product.epilogue.out, share.row, column, values);
        });
  } else {
    wait();
    const auto* source = reinterpret_cast<const float4*>(job.norm.x + share.row * job.norm.row_stride);
#pragma unroll 1
    for (int vector = threadIdx.x; vector < vectors; vector += kStreamWorkers)
      x[vector] = await<float>(source + vector, job.norm.patience);
  }
  workers().sync();

  auto* warp_sums = reinterpret_cast<float*>(x + vectors);  // [expert][warp of the team]
#pragma unroll 1
  for (int expert = warp / kStrands; expert < share.experts; expert += kStreamTeams) {
    float sums[kHeld] = {};
#pragma unroll 1
    for (int first = 0; first < vectors; first += kHeld * kTeamThreads) {
      if (first > 0 || expert >= kStreamTeams) request(expert, first);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int vector = first + i * kTeamThreads + own_vector;
        if (vector < vectors) sums[i] = add_products(held[i], x[vector], sums[i]);
      }
    }
    const float sum = warp_reduce((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum{});
    if (lane_index() == 0) warp_sums[expert * kStrands + warp % kStrands] = sum;
  }
  workers().sync();

#pragma unroll 1
  for (int expert = threadIdx.x; expert < share.experts; expert += kStreamWorkers) {
    const float4 sums = reinterpret_cast<const float4*>(warp_sums)[expert];
    post(posts + share.first_expert + expert, (sums.x + sums.y) + (sums.z + sums.w));
  }
}

// Picking is done once a launch, by one warp, and would spend most of its time waiting for its own code. So a block
// with time to spare goes through it first on empty logits.
template <class Shape, class Wait>
TEMPER_DEVICE_INLINE void route_row(const StreamJob& job, Wait wait) {
  const RouterShare share(job);
  const Picking& picking = job.router.picking;
  float* posts = job.router.logits + share.row * picking.experts;
  float* room =
      reinterpret_cast<float*>(dynamic_shared_memory() + kStreamWorkOffset) + job.norm.width + kStrands * share.experts;
  const bool picks = share.first_expert + share.experts == picking.experts && warp_index() == 0;
#pragma unroll 1
  for (int rehearsals = picks && blockIdx.x >= job.router.first_idle_block; rehearsals >= 0; --rehearsals) {
    if (rehearsals == 0) post_logits<Shape>(job, share, posts, wait);
    if (!picks) continue;
    __syncwarp();
    const Pick pick = pick_experts(
        picking, room, [&](int first) { return collect_logits(posts, first, rehearsals == 0 ? picking.experts : 0); });
    if (rehearsals == 0) store_pick(picking, share.row, pick);
  }
}

}  // namespace temper::cuda
