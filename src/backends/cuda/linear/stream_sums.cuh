#pragma once

// How the workers of stream_kernel.cuh take in x, sum their strands, and finish the results.

#include "backends/cuda/linear/low_rank.cuh"
#include "backends/cuda/linear/partials.cuh"
#include "backends/cuda/linear/stream_share.cuh"
#include "backends/cuda/rows/norm.cuh"
#include "backends/cuda/weights/tile_loop.cuh"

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
    if (!Shape::kIsSolo || Shape::kHasExperts) compute_now(step);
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

// Where the adapter's terms start in a token's sums.
TEMPER_DEVICE_INLINE int adapter_offset(const StreamJob& job) {
  return job.batch_tiles * job.spans.in_part * kLinePairs * sizeof(float2);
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

  // An adapter's whole terms for a batch, a warp to a row tile. Every warp asks for its first weights and calls wait().
  template <class Wait>
  TEMPER_DEVICE_INLINE void add_low_rank(const Share<Shape>& share, int first_tile, int row_tiles, int warp,
                                         Wait wait) {
    constexpr int kInFlight = kTokenTiles == 1 && !Shape::kHasExperts ? 2 : 1;  // As registers allow.
    const LowRankTerm& term = share.job.product.low_rank;
#pragma unroll 1
    for (int own = warp; own == warp || own < row_tiles; own += kStreamWarps) {
      const int count = own < row_tiles ? low_rank_chunks(term) : 0;
#pragma unroll 1
      for (int first = 0; first == 0 || first < count; first += kInFlight) {
        Chunk chunks[kInFlight] = {};
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (first + i < count)
            chunks[i] = half_tile(term.up, first_tile + own, low_rank_tile(term, first + i)).load(0);
        }
        if (own == warp && first == 0) wait();
#pragma unroll
        for (int i = 0; i < kInFlight && first + i < count; ++i) {
          keep_own_rows(chunks[i].steps, term, first + i);
          const int own_column = lane_index() / 8 * 8;  // x_rows_ has it.
          add_chunk(chunks[i], [&](int column) {
            const int in_row = min(low_rank_column(term, first + i) + column, term.ranks - own_column);
            return share.job.hidden_offset + 2 * in_row;
          });
        }
      }
      if (count > 0) hand_on(adapter_offset(share.job) + own * kQuads * sizeof(float2));
    }
  }

  // Stores the sums at this offset in each token's, and starts again from zero.
  TEMPER_DEVICE_INLINE void hand_on(int offset, float unit = 1) {
#pragma unroll
    for (int i = 0; i < 2 * kTokenTiles; ++i) {
      const int token = i / 2 * 8 + i % 2;
      auto* pair = reinterpret_cast<float2*>(dynamic_shared_memory() + sums_ + offset + token * sums_stride_);
      if ((!Shape::kIsSolo || token == 0) && token < tokens_left_)
        *pair = {unit * values_[i / 2][i % 2], unit * values_[i / 2][i % 2 + 2]};
      values_[i / 2][i % 2] = values_[i / 2][i % 2 + 2] = 0;
    }
  }

 private:
  static constexpr int kTokenTiles = Shape::kTokenTiles;

  template <class Tile>
  TEMPER_DEVICE_INLINE void add_tile(const Tile& tile, const Shrink& shrink, int x_offset) {
    for_each_chunk(tile, shrink, [&](int index, const Chunk& chunk) {
      add_chunk(chunk, [&](int column) { return x_offset + 2 * (index * kChunkColumns + column); });
    });
  }

  // offset_of() gives the place in a token's row of one of the chunk's columns.
  template <class OffsetOf>
  TEMPER_DEVICE_INLINE void add_chunk(const Chunk& chunk, OffsetOf offset_of) {
#pragma unroll
    for (int step = 0; step < kChunkSteps; step += 2) {
#pragma unroll
      for (int i = 0; i < kTokenTiles; ++i) {
        uint32_t x[4];
        load_matrices(x, x_rows_[i] + offset_of(16 * step));
        mma(values_[i], chunk.steps[step], x[0], x[1]);
        mma(values_[i], chunk.steps[step + 1], x[2], x[3]);
      }
    }
  }

  float values_[kTokenTiles][4] = {};
  uint32_t x_rows_[kTokenTiles];
  int sums_;
  int sums_stride_;
  int tokens_left_;
};

// A thread's part in finishing each batch: one pair of rows of one token. Its addresses are worked out beforehand.
template <class Shape>
class Finisher {
 public:
  TEMPER_DEVICE_INLINE explicit Finisher(const Share<Shape>& share) {
    const StreamJob& job = share.job;
    const int token = Shape::kIsSolo ? 0 : job.by_batch_pairs.divide(threadIdx.x);
    const int pair = threadIdx.x - token * job.batch_tiles * kQuads;
    token_ = share.first_token + token;
    row_ = share.first_tile * kTileRows + 2 * pair;
    const bool has_pair = Shape::kIsSolo ? pair < job.batch_tiles * kQuads : token < share.tokens;
    end_row_ = has_pair ? min(share.end_tile * kTileRows, job.product.weights.rows) : 0;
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
    const float2 adapter = adapter_term_ != 0 ? *at(adapter_term_) : float2{};
    float2 total{};
    if (share.is_mixed()) {
      float2 sum{};
      int slot = 0;
      int spans_left = job.experts.spans;
      for_each_span(share, [&](float2 span_sum, bool exists) {
        const float weight = pick_weights()[slot];
        sum = spans_left == job.experts.spans ? span_sum : sum + span_sum;
        const bool ends_slot = --spans_left == 0 && exists;
        total = ends_slot ? total + float2{weight * sum.x, weight * sum.y} : total;
        spans_left = ends_slot ? job.experts.spans : spans_left;
        slot += ends_slot;
      });
      return ending_.store(total, job.operand_patience);
    }
    if (!share.is_parted()) {
      for_each_span(share, [&](float2 span_sum, bool exists) { total = exists ? total + span_sum : total; });
      return ending_.store(Shape::kHasAdapters ? total + adapter : total, job.operand_patience);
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
  static TEMPER_DEVICE_INLINE const float2* at(int offset) {
    return reinterpret_cast<const float2*>(dynamic_shared_memory() + offset);
  }

  TEMPER_DEVICE_INLINE float2 span_sum(int span) const {
    const float2* strands = at(terms_) + span * kLinePairs;
    return strands[0] + strands[kQuads] + strands[2 * kQuads] + strands[3 * kQuads];
  }

  // Calls visit(a span's sum, whether there is such a span) in order. Four are read at a time, with no branch between.
  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each_span(const Share<Shape>& share, Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < share.spans; first += 4) {
      float2 sums[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] = span_sum(min(first + i, share.spans - 1));
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(sums[i], first + i < share.spans);
    }
  }

  TEMPER_DEVICE_INLINE void locate(const Share<Shape>& share) {
    const bool ends_here = row_ < end_row_ && !share.is_parted();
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
