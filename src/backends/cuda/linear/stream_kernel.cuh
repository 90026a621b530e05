#pragma once

// The matmul of decode rows: few tokens, so its speed is that of reading the weights once.
//
// Arithmetic. K is cut into up to eight strands, at places that depend on the matrix alone. One warp sums a strand of
// a row tile in order on the tensor cores, which treat each token's column alike, and the strands are added as a
// binary tree. Nothing else about a launch touches the result.
//
// Ownership. A launch divides the multiprocessors among a Linear's matrices, whatever their formats. A block owns a
// share of one matrix's row tiles and one part of the strands, and keeps that part of x in shared memory. Its warps
// take row tiles a round at a time, each feeding itself through a ring of its own, and meet once for a batch of rounds.
//
// Memory stays busy from one launch to the next: a warp that has asked for its last tile asks L2 for the next launch's
// first, and a new block fills its rings before the previous kernel has ended.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/linear/epilogue.cuh"
#include "backends/cuda/linear/stream_params.h"
#include "backends/cuda/rows/norm.cuh"
#include "backends/cuda/weights/visit_tile.cuh"

namespace temper::cuda {

// Makes the compiler work a value out here, and not after wait_for_inputs(), where every instruction delays the step.
template <class... Ints>
TEMPER_DEVICE_INLINE void compute_now(Ints&... values) {
  const auto pin = [](int& value) { asm volatile("" : "+r"(value)); };
  (pin(values), ...);
}

// A block's place in the launch.
struct Share {
  TEMPER_DEVICE_INLINE explicit Share(const StreamParams& p) {
    int index = 0;
    while (blockIdx.x >= p.segments[index].end_block) ++index;
    segment = &p.segments[index];
    const StreamSegment& s = *segment;
    const unsigned block = blockIdx.x - (index == 0 ? 0 : p.segments[index - 1].end_block);
    part = block / s.shares & (s.parts - 1);
    const int pass = block / s.shares / s.parts;
    arrival = pass * s.shares + block % s.shares;
    first_tile = block % s.shares * s.share_tiles;
    end_tile = min(first_tile + s.share_tiles, s.product.weights.row_tiles);
    first_token = pass * p.pass_tokens;
    tokens = min(p.pass_tokens, s.product.tokens - first_token);
    strands = s.strands / s.parts;
    compute_now(part, arrival, first_tile, end_tile, first_token, tokens, strands);
  }

  // The column tile at which one of the block's strands starts.
  TEMPER_DEVICE_INLINE int strand_start(int strand) const {
    return (part * strands + strand) * segment->product.weights.column_tiles >> (__ffs(segment->strands) - 1);
  }

  const StreamSegment* segment;
  int part;
  int arrival;  // Which counter the parts of this share and pass meet at.
  int first_tile;
  int end_tile;
  int first_token;
  int tokens;
  int strands;
};

// A warp's slice of the start of one share of the next launch.
struct NextSlice {
  TEMPER_DEVICE_INLINE NextSlice(const Lookahead& next, int warp) {
    int share = blockIdx.x;
#pragma unroll
    for (const Lookahead::Shares& shares : next.segments) {
      if (share >= 0 && share < shares.count) {
        const int64_t offset = share * shares.share_bytes + warp * (shares.wanted_bytes / kStreamWarps);
        start = shares.start + offset;
        bytes = min(int64_t{shares.wanted_bytes / kStreamWarps}, shares.bytes - offset);
      }
      share -= shares.count;
    }
  }

  const std::byte* start = nullptr;
  int bytes = 0;
};

// Brings a warp `count` tiles in order: runs of `run_length` neighbours, `run_stride` tiles apart. When it has asked
// for them all, it fills no more slots but asks L2 for the next slice.
class TileStream {
 public:
  TEMPER_DEVICE_INLINE TileStream(const StreamSegment& s, int warp, int64_t first, int count, int run_length,
                                  int run_stride, NextSlice after)
      : slots_(dynamic_shared_memory() + kStreamRingsOffset + warp * s.stages * s.tile_bytes),
        filled_(reinterpret_cast<Barrier*>(dynamic_shared_memory()) + warp * s.stages),
        next_(s.product.weights.tiles + first * s.tile_bytes),
        after_(after),
        tile_bytes_(s.tile_bytes),
        stages_(s.stages),
        unrequested_(count),
        run_length_(run_length),
        left_in_run_(run_length),
        run_gap_(run_stride - run_length) {
    if (lane_index() < stages_) filled_[lane_index()].init(kWarpCopyArrivals);
    fence_shared_for_async();
    __syncwarp();
#pragma unroll 1
    for (int stage = 0; stage < stages_; ++stage) request(stage);
  }

  TEMPER_DEVICE_INLINE const std::byte* front() {
    filled_[cursor_.stage].wait(cursor_.parity);
    return slots_ + cursor_.stage * tile_bytes_;
  }

  TEMPER_DEVICE_INLINE void pop() {
    __syncwarp();
    request(cursor_.stage);
    cursor_.advance(stages_);
  }

 private:
  TEMPER_DEVICE_INLINE void request(int stage) {
    if (unrequested_-- <= 0) {
      if (unrequested_ == -1 && after_.bytes > 0 && lane_index() == 0) prefetch_bytes(after_.start, after_.bytes);
      return;
    }
    warp_copy<Reuse::Never>(slots_ + stage * tile_bytes_, next_, tile_bytes_, filled_[stage]);
    const bool run_ends = --left_in_run_ == 0;
    next_ += int64_t{run_ends ? run_gap_ + 1 : 1} * tile_bytes_;
    if (run_ends) left_in_run_ = run_length_;
  }

  std::byte* slots_;
  Barrier* filled_;
  const std::byte* next_;
  NextSlice after_;
  RingCursor cursor_;
  int tile_bytes_;
  int stages_;
  int unrequested_;
  int run_length_;
  int left_in_run_;
  int run_gap_;
};

// Adds term(0) ... term(count - 1) as a binary tree. Sums of aligned runs of terms are subtrees of it.
template <class Term>
TEMPER_DEVICE_INLINE float2 tree_sum(int count, Term term) {
  float2 terms[kMaxStrands];
#pragma unroll
  for (int i = 0; i < kMaxStrands; ++i) terms[i] = i < count ? term(i) : float2{};
  return ((terms[0] + terms[1]) + (terms[2] + terms[3])) + ((terms[4] + terms[5]) + (terms[6] + terms[7]));
}

// Fills the block's copy of x: `columns` of each token from `first_column`, with zeros past the matrix's edge.
TEMPER_DEVICE_INLINE void stage_tokens(const StreamParams& p, const Share& share, int first_column, int columns) {
  const StreamSegment& s = *share.segment;
  std::byte* target = dynamic_shared_memory() + s.x_offset;
  const int present = s.product.weights.columns - first_column;
  if (p.norm.x != nullptr) {
    auto* vectors = reinterpret_cast<uint2*>(target);
    normalize_row<true>(p.norm, 0, kDecodeNormThreads, [&](int column, float4 values) {
      const unsigned own_column = column - first_column;
      if (own_column < columns) vectors[own_column / 4] = pack_halves(values);
    });
#pragma unroll 1
    for (int i = max(present, 0) / 4 + threadIdx.x; i < columns / 4; i += kStreamThreads) vectors[i] = {};
  } else {
#pragma unroll 1
    for (int token = 0; token < share.tokens; ++token) {
      const half* row = element<half>(s.product.x, share.first_token + token, 0);
#pragma unroll 1
      for (int column = 8 * threadIdx.x; column < columns; column += 8 * kStreamThreads) {
        copy_16(target + token * s.x_stride_bytes + 2 * column, column < present ? row + first_column + column : row,
                column < present);
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }
  __syncthreads();
}

// A warp's sums for one row tile.
template <int kTokenTiles>
struct StrandSums {
  // `x_rows` are the shared addresses of the strand's start in this lane's rows of x.
  template <class Tile>
  TEMPER_DEVICE_INLINE void add_tile(const Tile& tile, const uint32_t (&x_rows)[kTokenTiles], int index) {
    constexpr bool kInBlocks = requires { Tile::kRowBlocks; };  // Their decoders are long.
#pragma unroll(kInBlocks ? 1 : Tile::kChunks)
    for (int chunk_index = 0; chunk_index < Tile::kChunks; ++chunk_index) {
      // Told the index's range, nvcc 13.0 drops a mask from IQ2_XXS's addresses.
      int opaque_index = chunk_index;
      if constexpr (kInBlocks) compute_now(opaque_index);
      const Chunk chunk = tile.load(opaque_index);
#pragma unroll
      for (int step = 0; step < kChunkSteps; step += 2) {
#pragma unroll
        for (int i = 0; i < kTokenTiles; ++i) {
          uint32_t x[4];
          load_matrices(x, x_rows[i] + 2 * ((index * Tile::kChunks + chunk_index) * kChunkColumns + 16 * step));
          mma(values[i], chunk.steps[step], x[0], x[1]);
          mma(values[i], chunk.steps[step + 1], x[2], x[3]);
        }
      }
    }
  }

  // An adapter's whole term. Both operands come from L2, so two chunks are asked for at a time.
  TEMPER_DEVICE_INLINE void add_low_rank(const LowRankTerm& term, const Share& share, int row_tile) {
#pragma unroll 1
    for (int first = 0; first < term.up.column_tiles; first += 2) {
      const Chunk chunks[] = {half_tile(term.up, row_tile, first).load(0),
                              half_tile(term.up, row_tile, min(first + 1, term.up.column_tiles - 1)).load(0)};
#pragma unroll
      for (int i = 0; i < kTokenTiles; ++i) {
        const int token = share.first_token + min(8 * i + quad_index(), share.tokens - 1);
        const auto* pairs = reinterpret_cast<const uint32_t*>(element<half>(term.hidden, token, first * kChunkColumns));
        uint32_t hidden[4 * kChunkSteps];
#pragma unroll
        for (int j = 0; j < 4 * kChunkSteps; ++j) {
          hidden[j] = first * kChunkColumns + 8 * j < term.up.columns ? pairs[4 * j + quad_lane()] : 0;
        }
#pragma unroll
        for (int step = 0; step < 2 * kChunkSteps; ++step) {
          mma(values[i], chunks[step / kChunkSteps].steps[step % kChunkSteps], hidden[2 * step], hidden[2 * step + 1]);
        }
      }
    }
  }

  // To pairs[token * token_stride + pair of rows].
  TEMPER_DEVICE_INLINE void hand_on(float2* pairs, int token_stride, int tokens) const {
#pragma unroll
    for (int i = 0; i < 2 * kTokenTiles; ++i) {
      const int token = i / 2 * 8 + 2 * quad_lane() + i % 2;
      if (token < tokens) pairs[token * token_stride + quad_index()] = {values[i / 2][i % 2], values[i / 2][i % 2 + 2]};
    }
  }

  float values[kTokenTiles][4] = {};
};

// The down projection's blocks come first in the grid and wait for nothing, so this cannot deadlock.
TEMPER_DEVICE_INLINE void wait_for_hidden(const StreamParams& p) {
  for (unsigned written = 0; written < p.hidden_writers;) {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(written) : "l"(p.hidden_counter) : "memory");
  }
}

// Readers count on from the writers, and the last of them wraps the counter round to zero for the next launch.
TEMPER_DEVICE_INLINE void leave_hidden(const StreamParams& p) {
  if (threadIdx.x != 0) return;
  asm volatile("red.relaxed.gpu.inc.u32 [%0], %1;" ::"l"(p.hidden_counter), "r"(p.hidden_writers + p.hidden_readers - 1)
               : "memory");
}

TEMPER_DEVICE_INLINE void announce_hidden(const StreamParams& p) {
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(p.hidden_counter) : "memory");
}

// What is added to the sums of a pair of rows, or for a down projection what multiplies them.
TEMPER_DEVICE_INLINE float2 load_operand(const StreamSegment& s, int token, int row) {
  if (s.gains.data != nullptr) return {gain(s.gains, token, row), gain(s.gains, token, row + 1)};
  return load_bias(s.product.epilogue, row) + load_residual(s.product.epilogue, token, row);
}

TEMPER_DEVICE_INLINE void finish_pair(const StreamSegment& s, int token, int row, float2 total, float2 operand) {
  store_pair(s.product.epilogue, token, row,
             s.gains.data != nullptr ? float2{total.x * operand.x, total.y * operand.y} : total + operand);
}

TEMPER_DEVICE_INLINE float2* partial(const StreamSegment& s, int part, int token, int row) {
  return s.partials + int64_t{part * s.product.tokens + token} * s.product.weights.row_tiles * kQuads + row / 2;
}

// A thread loads the parts of kInFlight pairs before it stores any, or it would wait for L2 once for each.
template <int kInFlight>
TEMPER_DEVICE_INLINE void merge_parts(const Share& share) {
  const StreamSegment& s = *share.segment;
  const int first_row = share.first_tile * kTileRows;
  const unsigned pairs = (min(share.end_tile * kTileRows, s.product.weights.rows) - first_row + 1) / 2;
  const unsigned count = share.tokens * pairs;
#pragma unroll 1
  for (unsigned first = threadIdx.x; first < count; first += kInFlight * kStreamThreads) {
    struct {
      int token;
      int row;
      float2 total;
      float2 operand;
    } items[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned index = min(first + i * kStreamThreads, count - 1);
      const int token = share.first_token + index / pairs;
      const int row = first_row + 2 * (index % pairs);
      const auto part = [&](int which) { return __ldcg(partial(s, which, token, row)); };
      items[i] = {token, row, tree_sum(s.parts, part) + (s.product.low_rank.up.columns > 0 ? part(s.parts) : float2{}),
                  load_operand(s, token, row)};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kStreamThreads < count)
        finish_pair(s, items[i].token, items[i].row, items[i].total, items[i].operand);
    }
  }
}

// With one tile of tokens, a block leaves registers for the attention that it starts beside.
template <int kTokenTiles>
__global__ void __maxnreg__(kTokenTiles == 1 ? 80 : 128) stream_products(const __grid_constant__ StreamParams p) {
  let_next_kernel_start();
  const Share share(p);
  const StreamSegment& s = *share.segment;
  const PackedMatrix& weights = s.product.weights;
  const LowRankTerm& low_rank = s.product.low_rank;
  const bool adapted = low_rank.up.columns > 0 && share.part == 0;

  // While multiplying, a warp has one strand of one row tile in each round.
  const int warp = warp_index();
  int round_tiles = kStreamWarps / share.strands;
  int own_tile = share.first_tile + warp / share.strands;
  int own_strand = warp % share.strands;
  const int own_start = share.strand_start(own_strand);
  int own_length = share.strand_start(own_strand + 1) - own_start;
  TileStream stream(s, warp, int64_t{own_tile} * weights.column_tiles + own_start,
                    (share.end_tile - own_tile + round_tiles - 1) / round_tiles * own_length, own_length,
                    round_tiles * weights.column_tiles, NextSlice(p.lookahead, warp));
  if (p.norm.x != nullptr && blockIdx.x == 0) prefetch_gain(p.norm);
  if (adapted && threadIdx.x == 0) {
    prefetch_bytes(&half_tile(low_rank.up, share.first_tile, 0),
                   (share.end_tile - share.first_tile) * low_rank.up.column_tiles * sizeof(HalfTile));
  }

  // While finishing a batch, a thread has one pair of rows, for one token or several.
  const int batch_pairs = s.batch_tiles * kQuads;
  int own_pair = threadIdx.x % batch_pairs;
  int own_token = threadIdx.x / batch_pairs;
  int token_step = kStreamThreads / batch_pairs;
  // [token][strand, and then the adapter's term][pair of rows], with the tokens staggered over the banks.
  auto* batch_sums = reinterpret_cast<float2*>(dynamic_shared_memory() + s.sums_offset);
  const int token_stride = (share.strands + (low_rank.up.columns > 0)) * batch_pairs + 4;

  int first_column = share.strand_start(0) * s.tile_columns;
  int columns = share.strand_start(share.strands) * s.tile_columns - first_column;
  uint32_t x_rows[kTokenTiles];
#pragma unroll
  for (int i = 0; i < kTokenTiles; ++i) {  // The tensor cores' spare columns repeat the last token.
    x_rows[i] = shared_address(dynamic_shared_memory() + s.x_offset) +
                min(8 * i + lane_index() % 8, share.tokens - 1) * s.x_stride_bytes +
                2 * (own_start * s.tile_columns - first_column) + lane_index() / 8 * 16;
  }
  compute_now(round_tiles, own_tile, own_strand, own_length, own_pair, own_token, token_step, first_column, columns);

  wait_for_inputs();
  stage_tokens(p, share, first_column, columns);

#pragma unroll 1
  for (int batch_start = share.first_tile; batch_start < share.end_tile; batch_start += s.batch_tiles) {
    const int batch_end = min(batch_start + s.batch_tiles, share.end_tile);
    const int row = batch_start * kTileRows + 2 * own_pair;
    const bool has_row = row < min(batch_end * kTileRows, weights.rows);
    float2 operand{};  // Asked for now, so that it has come when the sums are ready.
    if (has_row && own_token < share.tokens && s.parts == 1)
      operand = load_operand(s, share.first_token + own_token, row);
    if (batch_start != share.first_tile) __syncthreads();

    visit_tile(s.dtype, [&]<class Tile>(std::type_identity<Tile>) {
#pragma unroll 1
      for (; own_tile < batch_end; own_tile += round_tiles) {
        StrandSums<kTokenTiles> sums;
#pragma unroll 1
        for (int index = 0; index < own_length; ++index) {
          sums.add_tile(*reinterpret_cast<const Tile*>(stream.front()), x_rows, index);
          stream.pop();
        }
        sums.hand_on(batch_sums + own_strand * batch_pairs + (own_tile - batch_start) * kQuads, token_stride,
                     share.tokens);
      }
    });

    if (adapted) {  // From the last warp down: those are the ones that a short last round leaves idle.
#pragma unroll 1
      for (int row_tile = batch_start + kStreamWarps - 1 - warp; row_tile < batch_end; row_tile += kStreamWarps) {
        if (row_tile < batch_start + kStreamWarps) wait_for_hidden(p);
        StrandSums<kTokenTiles> sums;
        sums.add_low_rank(low_rank, share, row_tile);
        sums.hand_on(batch_sums + share.strands * batch_pairs + (row_tile - batch_start) * kQuads, token_stride,
                     share.tokens);
      }
    }
    __syncthreads();

#pragma unroll 1
    for (int token = own_token; has_row && token < share.tokens; token += token_step) {
      const float2* terms = batch_sums + token * token_stride + own_pair;
      const float2 total = tree_sum(share.strands, [&](int strand) { return terms[strand * batch_pairs]; });
      const float2 adapter = adapted ? terms[share.strands * batch_pairs] : float2{};
      const int row_token = share.first_token + token;
      if (s.parts == 1) {
        finish_pair(s, row_token, row, total + adapter, token == own_token ? operand : load_operand(s, row_token, row));
      } else {
        *partial(s, share.part, row_token, row) = total;
        if (adapted) *partial(s, s.parts, row_token, row) = adapter;
      }
    }
  }

  if (adapted && p.hidden_writers > 0) leave_hidden(p);
  if (s.parts > 1) {
    if (!is_last_to_arrive(s.arrivals + share.arrival, s.parts)) return;
    merge_parts<kTokenTiles>(share);
  }
  if (s.gains.data != nullptr && p.hidden_writers > 0) announce_hidden(p);
}

}  // namespace temper::cuda
