#pragma once

// The matmul of decode rows: few tokens, so its speed is that of reading the weights once.
//
// Arithmetic. K is cut into up to eight strands, at places that depend on the matrix alone. One warp sums a strand of
// a row tile in order on the tensor cores, which treat each token's column alike, and the strands are added as a
// binary tree. Nothing else about a launch touches the result.
//
// Ownership. A block owns a run of row tiles and one part of the strands, and keeps that part of x in shared memory.
// Its warps take row tiles a round at a time. Each feeds itself through a ring of its own, which it fills before the
// previous kernel has ended, so memory stays busy across the boundary.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/linear/epilogue.cuh"
#include "backends/cuda/rows/norm.cuh"
#include "backends/cuda/weights/tiles.cuh"

namespace temper::cuda {

// Brings a warp `count` tiles in order: runs of `run_length` neighbours, `run_stride` tiles apart.
template <class Tile>
class TileStream {
 public:
  TEMPER_DEVICE_INLINE TileStream(Tile* slots, Barrier* filled, int stages, const Tile* first, int count,
                                  int run_length, int run_stride)
      : slots_(slots),
        filled_(filled),
        next_(first),
        stages_(stages),
        unrequested_(count),
        run_length_(run_length),
        left_in_run_(run_length),
        run_gap_(run_stride - run_length) {
    if (lane_index() < stages) filled[lane_index()].init(kWarpCopyArrivals);
    fence_shared_for_async();
    __syncwarp();
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) request(stage);
  }

  TEMPER_DEVICE_INLINE const Tile& front() {
    filled_[cursor_.stage].wait(cursor_.parity);
    return slots_[cursor_.stage];
  }

  TEMPER_DEVICE_INLINE void pop() {
    __syncwarp();
    request(cursor_.stage);
    cursor_.advance(stages_);
  }

 private:
  TEMPER_DEVICE_INLINE void request(int stage) {
    if (unrequested_ == 0) return;
    --unrequested_;
    warp_copy<Reuse::Never>(reinterpret_cast<std::byte*>(slots_ + stage), reinterpret_cast<const std::byte*>(next_++),
                            sizeof(Tile), filled_[stage]);
    if (--left_in_run_ == 0) {
      left_in_run_ = run_length_;
      next_ += run_gap_;
    }
  }

  Tile* slots_;
  Barrier* filled_;
  const Tile* next_;
  RingCursor cursor_;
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

// Fills the block's copy of x: `tokens` rows of `columns` from `first_column`, with zeros past the matrix's edge.
TEMPER_DEVICE_INLINE void stage_tokens(const StreamParams& p, std::byte* target, int first_token, int tokens,
                                       int first_column, int columns) {
  const int present = p.product.weights.columns - first_column;
  if (p.norm.x != nullptr) {
    auto* vectors = reinterpret_cast<uint2*>(target);
    for (int i = max(present, 0) / 4 + threadIdx.x; i < columns / 4; i += blockDim.x) vectors[i] = {};
    normalize_row<true>(p.norm, 0, kDecodeNormThreads, [&](int column, float4 values) {
      const unsigned own_column = column - first_column;
      if (own_column < columns) vectors[own_column / 4] = pack_halves(values);
    });
  } else {
#pragma unroll 1
    for (int token = 0; token < tokens; ++token) {
      const half* row = element<half>(p.product.x, first_token + token, 0);
#pragma unroll 1
      for (int column = 8 * threadIdx.x; column < columns; column += 8 * blockDim.x) {
        copy_16(target + token * p.x_stride_bytes + 2 * column, column < present ? row + first_column + column : row,
                column < present);
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }
  __syncthreads();
}

// The last part of a block's row tiles to finish adds up all the parts.
TEMPER_DEVICE_INLINE void merge_parts(const StreamParams& p, int first_token, int tokens, int first_pair, int pairs) {
  if (!is_last_to_arrive(p.arrivals + blockIdx.z * gridDim.x + blockIdx.x, p.parts)) return;
  const Product& product = p.product;
  const int64_t all_pairs = product.weights.row_tiles * kQuads;
#pragma unroll 1
  for (int i = threadIdx.x; i < tokens * pairs; i += blockDim.x) {
    const int token = first_token + i / pairs;
    const int pair = first_pair + i % pairs;
    if (2 * pair >= product.weights.rows) continue;
    const float2 start = load_bias(product.epilogue, 2 * pair) + load_residual(product.epilogue, token, 2 * pair);
    const float2 total = tree_sum(
        p.parts, [&](int part) { return __ldcg(p.partials + (part * product.tokens + token) * all_pairs + pair); });
    store_pair(product.epilogue, token, 2 * pair, total + start);
  }
}

// With one tile of tokens, two blocks fit a multiprocessor: this launch's and the next one's.
template <class Tile, int kTokenTiles>
__global__ void __launch_bounds__(kMaxStreamWarps* kWarpLanes, kTokenTiles == 1 ? 2 : 1)
    stream_product(const __grid_constant__ StreamParams p) {
  constexpr int kTileColumns = Tile::kChunks * kChunkColumns;
  const PackedMatrix& weights = p.product.weights;
  const Epilogue& epilogue = p.product.epilogue;
  std::byte* shared = dynamic_shared_memory();
  let_next_kernel_start();

  const int warp = warp_index();
  const int own_strands = p.strands / p.parts;
  const int round_tiles = blockDim.x / kWarpLanes / own_strands;
  const auto strand_start = [&](int strand) {
    return (blockIdx.y * own_strands + strand) * weights.column_tiles / p.strands;
  };
  const int part_start = strand_start(0);
  const int own_start = strand_start(warp % own_strands);
  const int own_length = strand_start(warp % own_strands + 1) - own_start;

  const auto share_start = [&](unsigned block) {
    return static_cast<int>(block * (weights.row_tiles / gridDim.x) + min(block, weights.row_tiles % gridDim.x));
  };
  const int first_tile = share_start(blockIdx.x);
  const int end_tile = share_start(blockIdx.x + 1);
  const int own_tile = first_tile + warp / own_strands;
  int own_rounds = (end_tile - own_tile + round_tiles - 1) / round_tiles;

  TileStream<Tile> stream(
      reinterpret_cast<Tile*>(shared + p.rings_offset) + warp * p.stages,
      reinterpret_cast<Barrier*>(shared) + warp * p.stages, p.stages,
      reinterpret_cast<const Tile*>(weights.tiles) + int64_t{own_tile} * weights.column_tiles + own_start,
      own_rounds * own_length, own_length, round_tiles * weights.column_tiles);
  if (p.norm.x != nullptr && blockIdx.x == 0) prefetch_gain(p.norm);
  wait_for_inputs();

  const int first_token = blockIdx.z * p.pass_tokens;
  const int tokens = min(p.pass_tokens, p.product.tokens - first_token);
  stage_tokens(p, shared + p.x_offset, first_token, tokens, part_start * kTileColumns,
               (strand_start(own_strands) - part_start) * kTileColumns);

  // The tensor cores' spare columns repeat the last token.
  uint32_t x_rows[kTokenTiles];
#pragma unroll
  for (int i = 0; i < kTokenTiles; ++i) {
    x_rows[i] = shared_address(shared + p.x_offset) + min(8 * i + lane_index() % 8, tokens - 1) * p.x_stride_bytes +
                2 * (own_start - part_start) * kTileColumns + lane_index() / 8 * 16;
  }
  auto* strand_sums = reinterpret_cast<float2*>(shared + p.sums_offset);  // [token][warp][pair of rows]
  const int token_sums = blockDim.x / kWarpLanes * kQuads;
  const int round_pairs = round_tiles * kQuads;  // A power of two that divides the block.
  const int own_pair = threadIdx.x & (round_pairs - 1);
  const int own_token = threadIdx.x / round_pairs;

#pragma unroll 1
  for (int round_start = first_tile; round_start < end_tile; round_start += round_tiles, --own_rounds) {
    const int row = round_start * kTileRows + 2 * own_pair;
    const bool has_row = row < min(end_tile * kTileRows, weights.rows);
    const auto load_start = [&](int token) {
      return load_bias(epilogue, row) + load_residual(epilogue, first_token + token, row);
    };
    float2 start{};  // Asked for now, so that it has come when the sums are ready.
    if (has_row && own_token < tokens && p.parts == 1) start = load_start(own_token);

    float sums[kTokenTiles][4] = {};
#pragma unroll 1
    for (int index = 0; index < (own_rounds > 0 ? own_length : 0); ++index) {
      const Tile& tile = stream.front();
#pragma unroll
      for (int chunk_index = 0; chunk_index < Tile::kChunks; ++chunk_index) {
        const Chunk chunk = tile.load(chunk_index);
#pragma unroll
        for (int step = 0; step < kChunkSteps; step += 2) {
#pragma unroll
          for (int i = 0; i < kTokenTiles; ++i) {
            uint32_t x[4];
            load_matrices(x, x_rows[i] + 2 * (index * kTileColumns + chunk_index * kChunkColumns + 16 * step));
            mma(sums[i], chunk.steps[step], x[0], x[1]);
            mma(sums[i], chunk.steps[step + 1], x[2], x[3]);
          }
        }
      }
      stream.pop();
    }

    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * kTokenTiles; ++i) {
      const int token = i / 2 * 8 + 2 * quad_lane() + i % 2;
      if (token < tokens)
        strand_sums[token * token_sums + warp * kQuads + quad_index()] = {sums[i / 2][i % 2], sums[i / 2][i % 2 + 2]};
    }
    __syncthreads();

#pragma unroll 1
    for (int token = own_token; has_row && token < tokens; token += 4 * own_strands) {
      const float2* first =
          strand_sums + token * token_sums + own_pair / kQuads * own_strands * kQuads + own_pair % kQuads;
      const float2 total = tree_sum(own_strands, [&](int strand) { return first[strand * kQuads]; });
      if (p.parts == 1) {
        store_pair(epilogue, first_token + token, row, total + (token == own_token ? start : load_start(token)));
      } else {
        const int64_t line = blockIdx.y * p.product.tokens + first_token + token;
        p.partials[line * weights.row_tiles * kQuads + row / 2] = total;
      }
    }
  }
  if (p.parts > 1) merge_parts(p, first_token, tokens, first_tile * kQuads, (end_tile - first_tile) * kQuads);
}

}  // namespace temper::cuda
