#pragma once

// How the workers of stream_kernel.cuh bring a job's inputs to shared memory.

#include "backends/cuda/linear/stream_share.cuh"
#include "backends/cuda/rows/norm.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float* pick_weights() {
  __shared__ float weights[kWarpLanes + 1];  // The finisher reads one past the last.
  return weights;
}

// Calls wait(), and fills the block's copy of x: its part's columns of each token, with zeros past the matrix's edge.
template <class Shape, class Wait>
TEMPER_DEVICE_INLINE void stage_tokens(const Share<Shape>& share, Wait wait) {
  const StreamJob& job = share.job;
  std::byte* target = dynamic_shared_memory() + kStreamWorkOffset;
  const int first_tile = share.first_span * job.spans.tiles;
  int first_column = first_tile * job.tile_columns;
  int columns = min(share.spans * job.spans.tiles, job.product.weights.column_tiles - first_tile) * job.tile_columns;
  int present = job.product.weights.columns - first_column;
  compute_now(first_column, columns, present);
  if (job.norm.x != nullptr) {
    auto* vectors = reinterpret_cast<uint2*>(target);
#pragma unroll 1
    for (int i = present / 4 + threadIdx.x; i < columns / 4; i += kStreamWorkers) vectors[i] = {};
    normalize_row<RowLoads::AwaitedVectors, kStreamNormVectors, Shape::kIsSolo>(
        job.norm, 0, kStreamWorkers, wait, [&](int column, float4 values) {
          const unsigned own_column = column - first_column;
          if (own_column < columns) vectors[own_column / 4] = to_halves(values);
        });
  } else {
    // A power of two of workers share each row. They go through registers, as cp.async is slow to rows that are
    // staggered.
    constexpr int kInFlight = 4;
    const int token_rows = share.is_mixed() ? job.experts.used : 1;
    const int row_bits = __clz(share.tokens * token_rows - 1) - __clz(kStreamWorkers - 1);
    const int row = threadIdx.x >> row_bits;
    int step = 8 << row_bits;
    int first = row < share.tokens * token_rows ? 8 * threadIdx.x & (step - 1) : columns;
    const half* source = element<half>(job.product.x, share.first_token * token_rows + row, first_column);
    int row_offset = row * job.x_stride_bytes;
    compute_now(first, source, row_offset);
    if (!Shape::kIsSolo || Shape::kHasExperts) compute_now(step);  // Otherwise it is a constant.
    wait();
    const bool has_weight = share.is_mixed() && threadIdx.x < token_rows;
    const float* own_weight = job.experts.weights + share.first_token * token_rows + threadIdx.x;
    Awaited<float> weight;
    if (has_weight) weight.request(own_weight, job.experts.weights_patience);
#pragma unroll 1
    for (; first < columns; first += kInFlight * step) {
      uint4 vectors[kInFlight] = {};
      const half* own = source + first;
      compute_now(own);
      await<half>(
          vectors, job.x_patience, [&](int i) { return own + i * step; },
          [&](int i) { return first + i * step < min(columns, present); });
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int column = first + i * step;
        if (column < columns) *reinterpret_cast<uint4*>(target + row_offset + 2 * column) = vectors[i];
      }
    }
    if (has_weight) pick_weights()[threadIdx.x] = weight.get(own_weight, job.experts.weights_patience);
  }
  workers().sync();
}

// Puts an adapter's hidden values, and a vector of zeros, after each token's x. Every row tile needs them, and one
// slice of L2 would take far too long to serve them all. The last warps go first: a short last round of lines leaves
// them idle.
template <class Shape>
TEMPER_DEVICE_INLINE void stage_hidden(const Share<Shape>& share, const unsigned* finished) {
  const StreamJob& job = share.job;
  const LowRankTerm& term = job.product.low_rank;
  const unsigned row_vectors = term.ranks / 8 + 1;
  const unsigned count = share.tokens * row_vectors;
  const unsigned first = threadIdx.x ^ (kStreamWorkers - kWarpLanes);
  if (first - lane_index() < count) wait_for_count(finished, job.hidden_ready);
#pragma unroll 1
  for (unsigned index = first; index < count; index += kStreamWorkers) {
    const int token = Shape::kIsSolo ? 0 : index / row_vectors;
    const int column = 8 * (index - token * row_vectors);
    const auto* source = reinterpret_cast<const uint4*>(element<half>(term.hidden, share.first_token + token, column));
    std::byte* row = dynamic_shared_memory() + kStreamWorkOffset + token * job.x_stride_bytes + job.hidden_offset;
    *reinterpret_cast<uint4*>(row + 2 * column) =
        column < term.ranks ? await<half>(source, job.hidden_patience) : uint4{};
  }
  workers().sync();
}

}  // namespace temper::cuda
