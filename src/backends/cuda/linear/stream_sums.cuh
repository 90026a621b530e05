#pragma once

// How the workers of stream_kernel.cuh sum their strands.

#include "backends/cuda/linear/low_rank.cuh"
#include "backends/cuda/linear/stream_share.cuh"
#include "backends/cuda/weights/tile_loop.cuh"

namespace temper::cuda {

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

}  // namespace temper::cuda
