#pragma once

// The matmul of many rows on Hopper. Weights stay packed all the way into shared memory, and are decoded in registers
// as wgmma's left operand; tokens come through a tensor map as its right.
//
// A block works through output blocks of 8 * kRowTiles row tiles by kTokens tokens. Each of eight consumer warps owns
// kRowTiles row tiles, so no weight is decoded twice, and it decodes one chunk while the last is being multiplied. One
// producer warp brings chunks of x and another brings weight tiles, each running ahead into the next output block.
//
// Where output blocks are too few to fill the GPU, several blocks each take a part of K, meet, and share the merging.
// Some narrow shapes sum in the order of spans.h, and wgmma rounds as mma does, so they also serve decode rows.

#include "backends/cuda/device/crew.cuh"
#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/linear/format_kernels.h"
#include "backends/cuda/linear/low_rank.cuh"
#include "backends/cuda/linear/partials.cuh"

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

template <class Tile, int kShapeIndex>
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
    for_each_output_block([&](int /*row_tile*/, int first_token) {
      const auto bring = [&](const CUtensorMap& map, int column) {
        Barrier& filled = x_ring_.filled[cursor.stage];
        x_ring_.drained[cursor.stage].wait(cursor.parity ^ 1);
        filled.arrive_and_expect(kXStageBytes);
        copy_box(x_ + cursor.stage * kXStageBytes, &map, first_token, column, filled);
        cursor.advance(p_.x_stages);
      };
      for_each_tile([&](int index) {
#pragma unroll 1
        for (int chunk = 0; chunk < Tile::kChunks; ++chunk)
          bring(p_.x_map, (index * Tile::kChunks + chunk) * kChunkColumns);
      });
#pragma unroll 1
      for (int index = 0; index < adapter_chunks(); ++index)
        bring(p_.hidden_map, low_rank_column(p_.product.low_rank, index));
    });
  }

  // One warp, a lane to a row tile. Past the last row tile it brings that one again, and nothing is stored from it.
  TEMPER_DEVICE_INLINE void bring_weights() {
    const PackedMatrix& weights = p_.product.weights;
    RingCursor cursor;
    for_each_output_block([&](int first_row_tile, int first_token) {
      prefetch_residual(first_row_tile * kTileRows, first_token);
      const int64_t row_tile = min(first_row_tile + lane_index(), weights.row_tiles - 1);
      const Tile* source = reinterpret_cast<const Tile*>(weights.tiles) + row_tile * weights.column_tiles;
      for_each_tile([&](int index) {
        Barrier& filled = tile_ring_.filled[cursor.stage];
        tile_ring_.drained[cursor.stage].wait(cursor.parity ^ 1);
        if (lane_index() == 0) filled.arrive_and_expect(kBlockRowTiles * sizeof(Tile));
        __syncwarp();
        if (lane_index() < kBlockRowTiles) {
          copy_bulk(tiles_ + cursor.stage * kBlockRowTiles + lane_index(), source + index, sizeof(Tile), filled);
        }
        cursor.advance(p_.weight_stages);
      });
    });
  }

  TEMPER_DEVICE_INLINE void multiply(int warp) {
    const Product& product = p_.product;
    const float unit = Shrinks<Tile> ? product.weights.shrink.unit : 1;
    for_each_output_block([&](int first_row_tile, int first_token) {
      const int own_row_tile = first_row_tile + warp * kRowTiles;
      Sums sums{};
      if constexpr (kInDecodeOrder) {
        Sums total{};
        const auto end_span = [&](int span, Sums& of_span) {
          is_split() ? store_partial(of_span, span, own_row_tile, first_token) : add(total, of_span);
        };
        for_each_span([&](int span, int first, int end) {
          Sums of_span{};
#pragma unroll 1
          for (int start = first; start < min(first + kStrands, end); ++start) {
            Sums of_strand{};
            add_tiles(of_strand, warp, ceil_div<unsigned>(end - start, kStrands));
            add(of_span, of_strand, unit);
          }
          end_span(span, of_span);
        });
        if (adapter_chunks() > 0) {
          add_adapter(sums, own_row_tile);
          end_span(p_.spans.count, sums);
        }
        if (is_split()) return merge(first_row_tile, first_token, decode_terms(product, p_.spans));
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) sums.of_tile[i].start(product, own_row_tile + i, first_token);
        add(sums, total);
      } else {
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i)  // Past the last token it starts from zero.
          sums.of_tile[i].start(product, own_row_tile + i, is_split() ? product.tokens : first_token);
        scale(sums, __fdividef(1, unit));
        add_tiles(sums, warp, min(p_.spans.tiles, product.weights.column_tiles - part() * p_.spans.tiles));
        scale(sums, unit);
        add_adapter(sums, own_row_tile);
        if (is_split()) {
          store_partial(sums, part(), own_row_tile, first_token);
          return merge(first_row_tile, first_token, parts());
        }
      }
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) sums.of_tile[i].finish(product, own_row_tile + i, first_token);
    });
  }

 private:
  static constexpr int kRowTiles = kWgmmaShapes[kShapeIndex].row_tiles;
  static constexpr int kTokens = kWgmmaShapes[kShapeIndex].tokens;
  static constexpr bool kInDecodeOrder = kWgmmaShapes[kShapeIndex].in_decode_order;
  static constexpr bool kTakesParts = kWgmmaShapes[kShapeIndex].takes_parts();
  static constexpr int kBlockRowTiles = kWgmmaConsumerWarps * kRowTiles;
  static constexpr int kXStageBytes = kTokens * kChunkColumns * 2;

  struct Sums {
    static constexpr int kCount = kRowTiles * kTokens / 2;
    TEMPER_DEVICE_INLINE float& operator[](int i) { return of_tile[i % kRowTiles].values[i / kRowTiles]; }

    TileSums<kTokens> of_tile[kRowTiles];
  };

  TEMPER_DEVICE_INLINE unsigned parts() const { return kTakesParts ? p_.spans.parts : 1; }
  TEMPER_DEVICE_INLINE bool is_split() const { return parts() > 1; }
  TEMPER_DEVICE_INLINE int part() const { return kTakesParts ? blockIdx.y : 0; }
  TEMPER_DEVICE_INLINE int adapter_chunks() const {
    return part() == parts() - 1 ? low_rank_chunks(p_.product.low_rank) : 0;  // The last part is the shortest.
  }

  // Calls visit(first row tile, first token) for this block's output blocks. The order keeps the blocks that run
  // together within a band of rows, so that they share both operands in L2.
  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each_output_block(Visit visit) const {
    constexpr unsigned kBand = 16;
    const unsigned row_blocks = (p_.product.weights.row_tiles + kBlockRowTiles - 1) / kBlockRowTiles;
    const unsigned token_blocks = (p_.product.tokens + kTokens - 1) / kTokens;
#pragma unroll 1
    for (unsigned index = blockIdx.x; index < row_blocks * token_blocks; index += gridDim.x) {
      const unsigned band_start = index / (kBand * token_blocks) * kBand;
      const unsigned band_height = min(kBand, row_blocks - band_start);
      const unsigned in_band = index - band_start * token_blocks;
      visit((band_start + in_band % band_height) * kBlockRowTiles, in_band / band_height * kTokens);
    }
  }

  // Calls visit(span, its first column tile, its end) for this block's part.
  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each_span(Visit visit) const {
    const Spans& spans = p_.spans;
#pragma unroll 1
    for (int span = part() * spans.in_part; span < min((part() + 1) * spans.in_part, spans.count); ++span)
      visit(span, span * spans.tiles, min((span + 1) * spans.tiles, p_.product.weights.column_tiles));
  }

  // Calls visit(column tile) in the order that they are summed.
  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each_tile(Visit visit) const {
    constexpr int kStride = kInDecodeOrder ? kStrands : 1;
    for_each_span([&](int /*span*/, int first, int end) {
#pragma unroll 1
      for (int start = first; start < first + kStride; ++start) {
#pragma unroll 1
        for (int index = start; index < end; index += kStride) visit(index);
      }
    });
  }

  // `unit` is a power of two, so only the sum rounds.
  static TEMPER_DEVICE_INLINE void add(Sums& sums, Sums& terms, float unit = 1) {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums[i] = fmaf(unit, terms[i], sums[i]);
  }

  static TEMPER_DEVICE_INLINE void scale(Sums& sums, float factor) {
#pragma unroll
    for (int i = 0; i < (Shrinks<Tile> ? Sums::kCount : 0); ++i) sums[i] *= factor;
  }

  static TEMPER_DEVICE_INLINE void pin(Sums& sums) {
#pragma unroll
    for (auto& of_tile : sums.of_tile) keep_in_registers(of_tile.values);
  }

  // Multiplies `chunks` by the next stage of x, which has come.
  TEMPER_DEVICE_INLINE void issue(Sums& sums, Chunk (&chunks)[kRowTiles]) {
    const auto x = SharedMatrix::swizzled(x_ + x_cursor_.stage * kXStageBytes);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i)
        wgmma<kTokens>(sums.of_tile[i].values, chunks[i].steps[step], x.advanced(32 * step));
    }
    wgmma_commit();
    busy_stage_ = x_cursor_.stage;
    x_cursor_.advance(p_.x_stages);
  }

  TEMPER_DEVICE_INLINE void retire(Chunk (&busy)[kRowTiles]) {
    wgmma_wait<0>();
#pragma unroll
    for (Chunk& chunk : busy) keep_in_registers(chunk.steps);
    if (busy_stage_ >= 0) x_ring_.release(busy_stage_);
  }

  // Takes the next `count` tiles.
  TEMPER_DEVICE_INLINE void add_tiles(Sums& sums, int warp, int count) {
    Chunk chunks[2][kRowTiles];  // One set is decoded while the tensor cores read the other.
    busy_stage_ = -1;
    pin(sums);
    __builtin_assume(count > 0);
#pragma unroll 1
    for (int done = 0; done < count; ++done) {
      tile_ring_.filled[tile_cursor_.stage].wait(tile_cursor_.parity);
      const Tile* tiles = tiles_ + tile_cursor_.stage * kBlockRowTiles + warp * kRowTiles;
#pragma unroll
      for (int chunk = 0; chunk < Tile::kChunks; ++chunk) {
        Chunk(&next)[kRowTiles] = chunks[chunk % 2];
        if (Tile::kChunks == 1) retire(next);  // With nothing to decode, one set is enough.
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) next[i] = load_shrunk(tiles[i], chunk, p_.product.weights.shrink);
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) keep_in_registers(next[i].steps);
        x_ring_.filled[x_cursor_.stage].wait(x_cursor_.parity);
        if (Tile::kChunks > 1) retire(chunks[1 - chunk % 2]);
        issue(sums, next);
      }
      tile_ring_.release(tile_cursor_.stage);
      tile_cursor_.advance(p_.weight_stages);
    }
    retire(chunks[(Tile::kChunks - 1) % 2]);
    pin(sums);
  }

  // An adapter's few tiles come straight from L2.
  TEMPER_DEVICE_INLINE void add_adapter(Sums& sums, int own_row_tile) {
    const LowRankTerm& term = p_.product.low_rank;
    pin(sums);
#pragma unroll 1
    for (int index = 0; index < adapter_chunks(); ++index) {
      Chunk chunks[kRowTiles];
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i)
        chunks[i] =
            half_tile(term.up, min(own_row_tile + i, term.up.row_tiles - 1), low_rank_tile(term, index)).load(0);
#pragma unroll
      for (Chunk& chunk : chunks) {
        keep_own_rows(chunk.steps, term, index);
        keep_in_registers(chunk.steps);
      }
      x_ring_.filled[x_cursor_.stage].wait(x_cursor_.parity);
      issue(sums, chunks);
      retire(chunks);
    }
    pin(sums);
  }

  TEMPER_DEVICE_INLINE void store_partial(Sums& sums, int span, int own_row_tile, int first_token) const {
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      sums.of_tile[i].store_pairs(p_.product, own_row_tile + i, first_token,
                                  partial(p_.product, p_.partials, span, 0, 0));
    }
  }

  // The parts are all running, as there are no more blocks than multiprocessors. Each counts in twice, before and after
  // it waits, and the last count wraps round to zero.
  TEMPER_DEVICE_INLINE void merge(int first_row_tile, int first_token, int terms) const {
    constexpr int kThreads = kWgmmaConsumerWarps * kWarpLanes;
    Crew<1>{kThreads}.sync();
    if (threadIdx.x == 0) count_in(p_.arrivals + blockIdx.x, 2 * parts());
    if (warp_index() == 0) wait_for_count(p_.arrivals + blockIdx.x, parts());
    Crew<1>{kThreads}.sync();
    if (threadIdx.x == 0) atomicInc(p_.arrivals + blockIdx.x, 2 * parts() - 1);
    const unsigned tokens = min(kTokens, p_.product.tokens - first_token);
    const int first = part() * tokens / parts();
    merge_partials<kThreads, 4>(p_.product, {}, p_.partials, terms,
                                {first_row_tile, first_row_tile + kBlockRowTiles, first_token + first,
                                 static_cast<int>((part() + 1) * tokens / parts()) - first});
  }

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

  // A consumer's.
  RingCursor x_cursor_;
  RingCursor tile_cursor_;
  int busy_stage_ = -1;  // Of x: the one that the tensor cores may still be reading.
};

#endif

template <class Tile, int kShapeIndex>
__global__ void __launch_bounds__(kWgmmaThreads, 1)
    wgmma_product([[maybe_unused]] const __grid_constant__ WgmmaParams p) {
#if TEMPER_HOPPER
  let_next_kernel_start();
  WgmmaBlock<Tile, kShapeIndex> block(p);
  const int warp = warp_index();
  if (warp != kWgmmaConsumerWarps || p.waits_for_weights) wait_for_inputs();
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
