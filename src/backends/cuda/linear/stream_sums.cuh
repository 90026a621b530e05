#pragma once

// How the workers of stream_kernel.cuh take in x, sum their strands, and finish the results.

#include "backends/cuda/linear/low_rank.cuh"
#include "backends/cuda/linear/partials.cuh"
#include "backends/cuda/linear/stream_share.cuh"
#include "backends/cuda/rows/norm.cuh"
#include "backends/cuda/weights/tile_loop.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float* pick_weights() {
  __shared__ float weights[kWarpLanes];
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
    normalize_row<RowLoads::AwaitedVectors, 2>(job.norm, 0, kStreamWorkers, wait, [&](int column, float4 values) {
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
    compute_now(step, first, source, row_offset);
    wait();
    const bool has_weight = share.is_mixed() && threadIdx.x < token_rows;
    const float* own_weight = job.experts.weights + share.first_token * token_rows + threadIdx.x;
    Awaited<float> weight;
    if (has_weight) weight.request(own_weight, job.experts.weights_patience);
#pragma unroll 1
    for (; first < columns; first += kInFlight * step) {
      uint4 vectors[kInFlight] = {};
      await<half>(vectors, job.x_patience, [&](int i) {
        return first + i * step < min(columns, present) ? source + first + i * step : nullptr;
      });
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

// Every row tile reads the same few lines of an adapter's hidden values, which one slice of L2 would take far too long
// to serve. So a warp looks at each value just once, here, and the tiles' loads then go through L1.
template <class Shape>
TEMPER_DEVICE_INLINE void await_hidden(const Share<Shape>& share) {
  const LowRankTerm& term = share.job.product.low_rank;
  if (share.job.hidden_patience == 0) return;
  const half* values = element<half>(term.hidden, share.first_token, 0);
#pragma unroll 1
  for (int at = 8 * lane_index(); at < share.tokens * term.ranks; at += 8 * kWarpLanes) {
    uint4 vector[1];
    await<half>(vector, share.job.hidden_patience, [&](int) { return values + at; });
  }
  __syncwarp();
}

// A warp's sums for one row tile, and the lane's places in shared memory.
template <class Shape>
class StrandSums {
 public:
  TEMPER_DEVICE_INLINE explicit StrandSums(const Share<Shape>& share)
      : sums_(share.job.sums_offset + 2 * quad_lane() * share.job.sums_stride_bytes + quad_index() * sizeof(float2)),
        sums_stride_(share.job.sums_stride_bytes),
        tokens_left_(share.tokens - 2 * quad_lane()) {
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i) {  // The tensor cores' spare columns repeat the last token.
      x_rows_[i] = shared_address(dynamic_shared_memory() + kStreamWorkOffset) + lane_index() / 8 * 16 +
                   min(8 * i + lane_index() % 8, share.tokens - 1) * share.job.x_stride_bytes;
      compute_now(x_rows_[i]);
    }
    compute_now(sums_, sums_stride_, tokens_left_);
  }

  // Takes one strand of the team's lines of a batch.
  template <class Tile>
  TEMPER_DEVICE_INLINE void add_lines(RingReader& ring, int strand, const Shrink& shrink) {
    for (bool is_last = false; !is_last;) {
      const Stage stage = ring.front();
      if (__any_sync(kAllLanes, strand < stage.tiles)) {
        add_tile(reinterpret_cast<const Tile*>(dynamic_shared_memory() + stage.offset)[strand], shrink,
                 stage.x_offset + 2 * strand * Tile::kChunks * kChunkColumns);
      }
      ring.pop();
      if (stage.sums_offset >= 0) hand_on(stage.sums_offset + strand * kQuads * sizeof(float2), shrink.unit);
      is_last = __any_sync(kAllLanes, stage.ends_batch != 0);
    }
  }

  // An adapter's whole term. The weights are asked for before wait() is called.
  template <class Wait>
  TEMPER_DEVICE_INLINE void add_low_rank(const Share<Shape>& share, int row_tile, Wait wait) {
    const LowRankTerm& term = share.job.product.low_rank;
#pragma unroll 1
    for (int index = 0; index < low_rank_chunks(term); ++index) {
      Chunk chunk = half_tile(term.up, row_tile, low_rank_tile(term, index)).load(0);
      if (index == 0) wait();
      const int column = low_rank_column(term, index);
#pragma unroll
      for (int i = 0; i < kTokenTiles; ++i) {
        const int token = share.first_token + min(8 * i + quad_index(), share.tokens - 1);
        const auto* pairs = reinterpret_cast<const uint32_t*>(element<half>(term.hidden, token, column));
        uint32_t hidden[2 * kChunkSteps];
#pragma unroll
        for (int j = 0; j < 2 * kChunkSteps; ++j)
          hidden[j] = column + 8 * j < term.ranks ? pairs[4 * j + quad_lane()] : 0;
        if (i == 0) keep_own_rows(chunk.steps, term, index);
#pragma unroll
        for (int step = 0; step < kChunkSteps; ++step)
          mma(values_[i], chunk.steps[step], hidden[2 * step], hidden[2 * step + 1]);
      }
    }
  }

  // Stores the sums at this offset in each token's, and starts again from zero.
  TEMPER_DEVICE_INLINE void hand_on(int offset, float unit = 1) {
#pragma unroll
    for (int i = 0; i < 2 * kTokenTiles; ++i) {
      const int token = i / 2 * 8 + i % 2;
      auto* pair = reinterpret_cast<float2*>(dynamic_shared_memory() + sums_ + offset + token * sums_stride_);
      if (token < tokens_left_) *pair = {unit * values_[i / 2][i % 2], unit * values_[i / 2][i % 2 + 2]};
      values_[i / 2][i % 2] = values_[i / 2][i % 2 + 2] = 0;
    }
  }

 private:
  static constexpr int kTokenTiles = Shape::kTokenTiles;

  template <class Tile>
  TEMPER_DEVICE_INLINE void add_tile(const Tile& tile, const Shrink& shrink, int x_offset) {
    for_each_chunk(tile, shrink, [&](int index, const Chunk& chunk) {
#pragma unroll
      for (int step = 0; step < kChunkSteps; step += 2) {
#pragma unroll
        for (int i = 0; i < kTokenTiles; ++i) {
          uint32_t x[4];
          load_matrices(x, x_rows_[i] + x_offset + 2 * (index * kChunkColumns + 16 * step));
          mma(values_[i], chunk.steps[step], x[0], x[1]);
          mma(values_[i], chunk.steps[step + 1], x[2], x[3]);
        }
      }
    });
  }

  float values_[kTokenTiles][4] = {};
  uint32_t x_rows_[kTokenTiles];
  int sums_;
  int sums_stride_;
  int tokens_left_;
};

// Where the adapter's terms start in a token's sums.
TEMPER_DEVICE_INLINE int adapter_offset(const StreamJob& job) {
  return job.batch_tiles * job.spans.in_part * kLinePairs * sizeof(float2);
}

// A thread's part in finishing each batch: one pair of rows of one token. Its addresses are worked out beforehand.
template <class Shape>
class Finisher {
 public:
  TEMPER_DEVICE_INLINE explicit Finisher(const Share<Shape>& share) {
    const StreamJob& job = share.job;
    const int token = job.by_batch_pairs.divide(threadIdx.x);
    const int pair = threadIdx.x - token * job.batch_tiles * kQuads;
    token_ = share.first_token + token;
    row_ = share.first_tile * kTileRows + 2 * pair;
    end_row_ = token < share.tokens ? min(share.end_tile * kTileRows, job.product.weights.rows) : 0;
    const int sums = job.sums_offset + token * job.sums_stride_bytes;
    terms_ = sums + (pair / kQuads * share.spans * kLinePairs + pair % kQuads) * sizeof(float2);
    adapter_term_ = share.is_adapted() ? sums + adapter_offset(job) + pair * sizeof(float2) : 0;
    compute_now(terms_);
    if (Shape::kHasAdapters) compute_now(adapter_term_);
    locate(share);
  }

  // Asked for early, so that it has come when the sums are ready.
  TEMPER_DEVICE_INLINE void request_operand(const StreamJob& job) {
    if (row_ < end_row_) ending_.request(job.operand_patience);
  }

  TEMPER_DEVICE_INLINE void finish(const Share<Shape>& share) {
    if (row_ >= end_row_) return;
    const StreamJob& job = share.job;
    const auto at = [](int offset) { return reinterpret_cast<const float2*>(dynamic_shared_memory() + offset); };
    const auto span_sum = [&](int span) {
      const float2* strands = at(terms_) + span * kLinePairs;
      return strands[0] + strands[kQuads] + strands[2 * kQuads] + strands[3 * kQuads];
    };
    const float2 adapter = adapter_term_ != 0 ? *at(adapter_term_) : float2{};
    if (share.is_mixed()) {
      float2 total{};
#pragma unroll 4
      for (int slot = 0; slot < job.experts.used; ++slot) {
        float2 sum = span_sum(slot * job.experts.spans);
#pragma unroll 1
        for (int span = 1; span < job.experts.spans; ++span) sum = sum + span_sum(slot * job.experts.spans + span);
        total = total + float2{pick_weights()[slot] * sum.x, pick_weights()[slot] * sum.y};
      }
      return ending_.store(total, job.operand_patience);
    }
    if (ending_.is_located()) {
      float2 total{};
#pragma unroll 1
      for (int first = 0; first < share.spans; first += 4) {
#pragma unroll
        for (int span = first; span < first + 4; ++span)
          total = total + (span < share.spans ? span_sum(span) : float2{});
      }
      return ending_.store(total + adapter, job.operand_patience);
    }
#pragma unroll 1
    for (int span = 0; span < share.spans; ++span)
      *partial(job.product, job.partials, share.first_span + span, token_, row_) = span_sum(span);
    if (adapter_term_ != 0) *partial(job.product, job.partials, job.spans.count, token_, row_) = adapter;
  }

  TEMPER_DEVICE_INLINE void next_batch(const Share<Shape>& share) {
    row_ += share.job.batch_tiles * kTileRows;
    locate(share);
    request_operand(share.job);
  }

 private:
  TEMPER_DEVICE_INLINE void locate(const Share<Shape>& share) {
    const bool ends_here = row_ < end_row_ && share.job.spans.parts == 1;
    ending_ = ends_here ? PairEnding(share.job.product, share.gains(), token_, row_) : PairEnding();
  }

  PairEnding ending_;
  int token_;
  int row_;
  int end_row_;
  int terms_;
  int adapter_term_;
};

}  // namespace temper::cuda
