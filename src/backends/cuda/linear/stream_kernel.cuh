#pragma once

// The matmul of decode rows: few tokens, so its speed is that of reading the weights once. spans.h has its arithmetic.
//
// One launch runs a chain of jobs, such as everything between two attentions, with one block a multiprocessor. A job
// waits for its inputs themselves, if they are posts (posts.h), and otherwise for the jobs before it, on a counter.
// Weights wait for nothing: a block's last warps bring them into rings, job after job, so memory stays busy while the
// other warps finish one product and wait for the next one's input.
//
// A block owns a share of a job's row tiles and one part of its spans, and keeps that part of x in shared memory. A
// "line" is one span of one row tile. Four teams take lines in turn, a warp to a strand, and meet once for a batch.

#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/experts/route_row.cuh"
#include "backends/cuda/linear/stream_feed.cuh"
#include "backends/cuda/linear/stream_finish.cuh"
#include "backends/cuda/linear/stream_inputs.cuh"
#include "backends/cuda/linear/stream_sums.cuh"
#include "backends/cuda/rows/gate.cuh"

namespace temper::cuda {

// Free jobs come first, and any other share is counted only after it has waited. So a count reached means that all
// earlier jobs are complete.
TEMPER_DEVICE_INLINE void wait_for_job_inputs(const StreamParams& p, const StreamJob& job) {
  if (job.is_free) return;
  wait_for_inputs();
  if (warp_index() == 0) wait_for_count(p.finished, job.inputs_ready);
  workers().sync();
}

// The launch's last share wraps the count round to zero. Another warp than the one that waits does this.
TEMPER_DEVICE_INLINE void end_share(const StreamParams& p, unsigned earliest) {
  workers().sync();
  if (p.shares == 0 || warp_index() != kStreamWarps - 1) return;
  wait_for_inputs();  // The kernel before has the same counter.
  wait_for_count(p.finished, earliest);
  if (lane_index() == 0) count_in(p.finished, p.shares);
}

template <class Shape>
TEMPER_DEVICE_INLINE void multiply_share(const StreamParams& p, RingReader& ring, const Share<Shape>& share, int warp) {
  const StreamJob& job = share.job;
  const int team = warp / kStrands;
  const int strand = (warp + team) % kStrands;  // The strands that short spans leave idle fall on all schedulers.
  StrandSums sums(share);
  Finisher finisher(share);
  auto dtype = static_cast<int>(job.dtype);
  compute_now(dtype);
  stage_tokens(share, [&] {
    wait_for_job_inputs(p, job);
    finisher.request_operand(job);
  });

#pragma unroll 1
  for (int batch_start = share.first_tile;;) {
    const int row_tiles = min(job.batch_tiles, share.end_tile - batch_start);
    if (team < row_tiles * share.spans) {
      visit_tile<Shape::kHasAllFormats>(static_cast<DType>(dtype), [&]<class Tile>(std::type_identity<Tile>) {
        sums.template add_lines<Tile>(ring, strand, job.product.weights.shrink);
      });
    }
    if (share.is_adapted()) {
      sums.add_low_rank(share, batch_start, row_tiles, warp, [&] {
        if (batch_start == share.first_tile) stage_hidden(share, p.finished);
      });
    }
    workers().sync();
    finisher.finish(share);
    batch_start += row_tiles;
    if (batch_start == share.end_tile) break;
    workers().sync();
    finisher.next_batch(share);
  }

  if (share.is_parted() && workers().is_last_to_arrive(job.arrivals + share.arrival, job.spans.parts)) {
    merge_partials<kStreamWorkers, Shape::kTokenTiles == 1 ? 1 : 2>(
        job.product, share.gains(), job.partials, decode_terms(job.product, job.spans),
        {share.first_tile, share.end_tile, share.first_token, share.tokens});
  }
}

constexpr int kFeederRegisters = 40;

// With one tile of tokens, a block leaves registers for the attention that it starts beside.
constexpr __host__ __device__ int stream_registers(int token_tiles) {
  return TEMPER_HOPPER && token_tiles == 1 ? 72 : 96;
}

template <class Shape>
__global__ void __maxnreg__(stream_registers(Shape::kTokenTiles))
    stream_products(const __grid_constant__ StreamParams p) {
  let_next_kernel_start();
  const int warp = warp_index();
  const bool feeds = warp >= kStreamWarps;
  const int team = feeds ? warp - kStreamWarps : warp / kStrands;
  if (feeds) RingSlots::of(team).init();
  __syncthreads();

  if (feeds) {
#if TEMPER_HOPPER
    shrink_registers<kFeederRegisters>();
#endif
    RingWriter ring(RingSlots::of(team), p.ring_offset + team * p.ring_bytes, p.ring_bytes);

#pragma unroll 1
    for (int index = 0; index < p.job_count; ++index) {
      const StreamJob& job = p.jobs[index];
      if (!is_own(job)) continue;
      if (job.norm.gain != nullptr && blockIdx.x == job.first_block && threadIdx.x == kStreamWorkers)
        prefetch_bytes(job.norm.gain, 4 * job.norm.width);
      if (Shape::kHasExperts && job.kind == JobKind::Route && threadIdx.x == kStreamWorkers) prefetch_router(job);
      if (job.kind == JobKind::Product) feed(p, ring, Share<Shape>(job), team);
    }
    commit_copies();
    wait_for_copies<0>();
    return wait_for_inputs();  // Free jobs may not have, and a kernel must not end before the one before it.
  }

#if TEMPER_HOPPER
  grow_registers<(5 * stream_registers(Shape::kTokenTiles) - kFeederRegisters) / 32 * 8>();
#endif
  RingReader ring(RingSlots::of(team));

#pragma unroll 1
  for (int index = 0; index < p.job_count; ++index) {
    const StreamJob& job = p.jobs[index];
    if (!is_own(job)) continue;
    const auto wait = [&] { wait_for_job_inputs(p, job); };
    const int row = blockIdx.x - job.first_block;
    unsigned earliest = 0;
    if ((Shape::kIsSolo && !Shape::kHasExperts) || job.kind == JobKind::Product) {
      const Share<Shape> share(job);
      if constexpr (Shape::kHasAdapters) {
        if (!share.is_adapted()) earliest = job.hidden_ready;  // Or it would be mistaken for a down projection.
        compute_now(earliest);
      }
      multiply_share(p, ring, share, warp);
    } else if (!Shape::kIsSolo && job.kind == JobKind::Norm) {
      static_assert(kDecodeNormThreads == kStreamWorkers);
      normalize_row<RowLoads::AwaitedVectors, kStreamNormVectors>(
          job.norm, row, kStreamWorkers, wait,
          [&](int column, float4 values) { post(job.product.epilogue.out, row, column, values); });
    } else if (Shape::kHasGates && job.kind == JobKind::Gate) {
      static_assert(kGateThreads == kStreamWorkers);
      gate_row<true>(job.gate, row, wait);
    } else if (Shape::kHasExperts) {
      route_row<Shape>(job, wait);
    }
    end_share(p, earliest);
  }
}

template <bool kAdapters, bool kExperts>
Kernel<StreamParams> narrow_stream_kernel(StreamScope scope) {
  using enum StreamScope;
  if (scope == Solo) return stream_products<StreamShape<1, Solo, kAdapters, kExperts>>;
  if (scope == Usual) return stream_products<StreamShape<1, Usual, kAdapters, kExperts>>;
  return stream_products<StreamShape<1, Any, kAdapters, kExperts>>;
}

}  // namespace temper::cuda
