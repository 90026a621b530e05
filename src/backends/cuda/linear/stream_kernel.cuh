#pragma once

// The matmul of decode rows: few tokens, so its speed is that of reading the weights once. spans.h has its arithmetic.
//
// One launch runs a chain of jobs, such as everything between two attentions, with one block a multiprocessor. A job
// waits for the ones before it on a counter. Weights wait for nothing: a block's last warps bring them into rings,
// job after job, so memory stays busy while the other warps finish one product and wait for the next one's input.
//
// A block owns a share of a job's row tiles and one part of its spans, and keeps that part of x in shared memory. A
// "line" is one span of one row tile. Four teams take lines in turn, a warp to a strand, and meet once for a batch.

#include "backends/cuda/device/wgmma.cuh"
#include "backends/cuda/experts/route_row.cuh"
#include "backends/cuda/linear/low_rank.cuh"
#include "backends/cuda/linear/partials.cuh"
#include "backends/cuda/linear/stream_ring.cuh"
#include "backends/cuda/rows/norm.cuh"
#include "backends/cuda/weights/tile_loop.cuh"

namespace temper::cuda {

constexpr int kLinePairs = kStrands * kQuads;

// Makes the compiler work a value out here, and not after the wait for inputs, where every instruction delays the step.
template <class... Values>
TEMPER_DEVICE_INLINE void compute_now(Values&... values) {
  const auto pin = []<class Value>(Value& value) {
    if constexpr (sizeof(Value) == 8) {
      asm volatile("" : "+l"(value));
    } else {
      asm volatile("" : "+r"(value));
    }
  };
  (pin(values), ...);
}

// A block's place in a job.
struct Share {
  TEMPER_DEVICE_INLINE explicit Share(const StreamJob& of) : job(of) {
    const unsigned block = blockIdx.x - job.first_block;
    const unsigned layer = job.by_shares.divide(block);
    const unsigned pass = job.by_parts.divide(layer);
    const unsigned share = block - layer * job.shares;
    arrival = pass * job.shares + share;
    first_tile = share * job.share_tiles;
    end_tile = min(first_tile + job.share_tiles, job.product.weights.row_tiles);
    first_token = job.first_token + pass * job.pass_tokens;
    tokens = min(job.pass_tokens, job.product.tokens - first_token);
    first_span = (layer - pass * job.spans.parts) * job.spans.in_part;
    spans = min(job.spans.in_part, job.spans.count - first_span);
  }

  TEMPER_DEVICE_INLINE bool is_adapted() const { return job.product.low_rank.ranks > 0 && first_span == 0; }

  const StreamJob& job;
  int arrival;  // Which counter the parts of this share and pass meet at.
  int first_tile;
  int end_tile;
  int first_token;
  int tokens;
  int first_span;
  int spans;
};

TEMPER_DEVICE_INLINE bool is_own(const StreamJob& job) { return blockIdx.x - job.first_block < job.blocks; }

// Where a line's weights and x lie.
struct Line {
  int row_tile;  // Among those of all experts.
  int span;      // Within one expert's.
  int x_offset;  // Of the row of x that it meets.
};

// Lane n of the warp gives the expert of the token's n-th pick.
TEMPER_DEVICE_INLINE Line picked_line(const StreamJob& job, int own_pick, unsigned row_tile, unsigned span) {
  const Picked& experts = job.experts;
  const bool side_by_side = experts.weights != nullptr;
  const int slot = (side_by_side ? span : row_tile) / (side_by_side ? experts.spans : experts.row_tiles);
  const int first_tile = __shfl_sync(kAllLanes, own_pick, slot) * experts.row_tiles;
  return side_by_side ? Line{first_tile + int(row_tile), int(span) - slot * experts.spans, slot * job.x_stride_bytes}
                      : Line{first_tile + int(row_tile) - slot * experts.row_tiles, int(span), 0};
}

// Sends a team its lines, a stage of one tile for each strand at a time.
template <bool kHasExperts>
TEMPER_DEVICE_INLINE void feed(const StreamParams& p, RingWriter& ring, const Share& share, int team) {
  const StreamJob& job = share.job;
  const PackedMatrix& weights = job.product.weights;
  const auto lines_from = [&](int row_tile) { return min(job.batch_tiles, share.end_tile - row_tile) * share.spans; };
  if (team >= lines_from(share.first_tile)) return;  // Nobody would wait for this warp, so it must not wait either.
  const bool is_picked = kHasExperts && job.experts.picks != nullptr;
  int own_pick = 0;
  if (is_picked) {
    wait_for_inputs();
    wait_for_count(p.finished, job.experts.ready);
    own_pick =
        __ldcg(job.experts.picks + share.first_token * job.experts.used + min(lane_index(), job.experts.used - 1));
  }

  const int part_start = share.first_span * job.spans.tiles;
#pragma unroll 1
  for (int batch_start = share.first_tile; batch_start < share.end_tile; batch_start += job.batch_tiles) {
    const int lines = lines_from(batch_start);
    int row_tile = batch_start;
    int span = team;
#pragma unroll 1
    for (int index = team; index < lines; index += kStreamTeams, span += kStreamTeams) {
      for (; span >= share.spans; span -= share.spans) ++row_tile;
      if (share.is_adapted() && span == 0 && lane_index() == 0) {
        const PackedMatrix& up = job.product.low_rank.up;
        prefetch_bytes(&half_tile(up, row_tile, 0), up.column_tiles * sizeof(HalfTile));
      }
      const Line line = is_picked ? picked_line(job, own_pick, row_tile, span) : Line{row_tile, span, 0};
      const int start = part_start + line.span * job.spans.tiles;
      const int end = min(start + job.spans.tiles, weights.column_tiles);
#pragma unroll 1
      for (int first = start; first < end; first += kStrands) {
        const int tiles = min(kStrands, end - first);
        const bool ends_line = first + tiles == end;
        ring.send(weights.tiles + (int64_t{line.row_tile} * weights.column_tiles + first) * job.tile_bytes,
                  tiles * job.tile_bytes,
                  {.x_offset = line.x_offset + 2 * (first - part_start) * job.tile_columns,
                   .sums_offset = ends_line ? index * kLinePairs * int{sizeof(float2)} : -1,
                   .tiles = static_cast<int16_t>(tiles),
                   .ends_batch = ends_line && index + kStreamTeams >= lines},
                  job.stages_in_flight);
      }
    }
  }
}

// A share is counted only after it has waited, so a count reached means that all earlier jobs are complete.
TEMPER_DEVICE_INLINE void wait_for_job_inputs(const StreamParams& p, const StreamJob& job) {
  wait_for_inputs();
  if (warp_index() == 0) wait_for_count(p.finished, job.inputs_ready);
  workers().sync();
}

// The launch's last share wraps the count round to zero. Another warp than the one that waits does this.
TEMPER_DEVICE_INLINE void count_share(const StreamParams& p, const StreamJob& job, unsigned earliest) {
  workers().sync();
  if (warp_index() != kStreamWarps - 1) return;
  wait_for_count(p.finished, earliest);
  if (lane_index() == 0) count_in(p.finished, p.shares);
}

TEMPER_DEVICE_INLINE float* pick_weights() {
  __shared__ float weights[kWarpLanes];
  return weights;
}

// Calls wait(), and fills the block's copy of x: its part's columns of each token, with zeros past the matrix's edge.
template <class Wait>
TEMPER_DEVICE_INLINE void stage_tokens(const Share& share, Wait wait) {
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
    normalize_row<true, 2>(job.norm, 0, kStreamWorkers, wait, [&](int column, float4 values) {
      const unsigned own_column = column - first_column;
      if (own_column < columns) vectors[own_column / 4] = pack_halves(values);
    });
  } else {
    // A power of two of workers share each row. They go through registers, as cp.async is slow to rows that are
    // staggered.
    constexpr int kInFlight = 4;
    const int token_rows = job.experts.weights != nullptr ? job.experts.used : 1;
    const int row_bits = __clz(share.tokens * token_rows - 1) - __clz(kStreamWorkers - 1);
    const int row = threadIdx.x >> row_bits;
    int step = 8 << row_bits;
    int first = row < share.tokens * token_rows ? 8 * threadIdx.x & (step - 1) : columns;
    const half* source = element<half>(job.product.x, share.first_token * token_rows + row, first_column);
    int row_offset = row * job.x_stride_bytes;
    compute_now(step, first, source, row_offset);
    wait();
    const bool has_weight = job.experts.weights != nullptr && threadIdx.x < token_rows;
    const float weight = has_weight ? job.experts.weights[share.first_token * token_rows + threadIdx.x] : 0;
#pragma unroll 1
    for (; first < columns; first += kInFlight * step) {
      uint4 vectors[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int column = first + i * step;
        vectors[i] = column < min(columns, present) ? __ldcg(reinterpret_cast<const uint4*>(source + column)) : uint4{};
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int column = first + i * step;
        if (column < columns) *reinterpret_cast<uint4*>(target + row_offset + 2 * column) = vectors[i];
      }
    }
    if (has_weight) pick_weights()[threadIdx.x] = weight;
  }
  workers().sync();
}

// A warp's sums for one row tile, and the lane's places in shared memory.
template <int kTokenTiles>
class StrandSums {
 public:
  TEMPER_DEVICE_INLINE explicit StrandSums(const Share& share)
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

  // An adapter's whole term. Both operands come from L2, and the weights are asked for before wait() is called.
  template <class Wait>
  TEMPER_DEVICE_INLINE void add_low_rank(const Share& share, int row_tile, Wait wait) {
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
class Finisher {
 public:
  TEMPER_DEVICE_INLINE explicit Finisher(const Share& share) {
    const StreamJob& job = share.job;
    const int token = job.by_batch_pairs.divide(threadIdx.x);
    const int pair = threadIdx.x - token * job.batch_tiles * kQuads;
    token_ = share.first_token + token;
    row_ = share.first_tile * kTileRows + 2 * pair;
    end_row_ = token < share.tokens ? min(share.end_tile * kTileRows, job.product.weights.rows) : 0;
    const int sums = job.sums_offset + token * job.sums_stride_bytes;
    terms_ = sums + (pair / kQuads * share.spans * kLinePairs + pair % kQuads) * sizeof(float2);
    adapter_term_ = share.is_adapted() ? sums + adapter_offset(job) + pair * sizeof(float2) : 0;
    compute_now(terms_, adapter_term_);
    locate(job);
  }

  // Asked for early, so that it has come when the sums are ready.
  TEMPER_DEVICE_INLINE void request_operand() {
    if (row_ < end_row_) ending_.request();
  }

  TEMPER_DEVICE_INLINE void finish(const Share& share) {
    if (row_ >= end_row_) return;
    const StreamJob& job = share.job;
    const auto at = [](int offset) { return reinterpret_cast<const float2*>(dynamic_shared_memory() + offset); };
    const auto span_sum = [&](int span) {
      const float2* strands = at(terms_) + span * kLinePairs;
      return strands[0] + strands[kQuads] + strands[2 * kQuads] + strands[3 * kQuads];
    };
    const float2 adapter = adapter_term_ != 0 ? *at(adapter_term_) : float2{};
    if (job.experts.weights != nullptr) {
      float2 total{};
#pragma unroll 4
      for (int slot = 0; slot < job.experts.used; ++slot) {
        float2 sum = span_sum(slot * job.experts.spans);
#pragma unroll 1
        for (int span = 1; span < job.experts.spans; ++span) sum = sum + span_sum(slot * job.experts.spans + span);
        total = total + float2{pick_weights()[slot] * sum.x, pick_weights()[slot] * sum.y};
      }
      return ending_.store(total);
    }
    if (ending_.is_located()) {
      float2 total{};
#pragma unroll 1
      for (int first = 0; first < share.spans; first += 4) {
#pragma unroll
        for (int span = first; span < first + 4; ++span)
          total = total + (span < share.spans ? span_sum(span) : float2{});
      }
      return ending_.store(total + adapter);
    }
#pragma unroll 1
    for (int span = 0; span < share.spans; ++span)
      *partial(job.product, job.partials, share.first_span + span, token_, row_) = span_sum(span);
    if (adapter_term_ != 0) *partial(job.product, job.partials, job.spans.count, token_, row_) = adapter;
  }

  TEMPER_DEVICE_INLINE void next_batch(const StreamJob& job) {
    row_ += job.batch_tiles * kTileRows;
    locate(job);
    request_operand();
  }

 private:
  TEMPER_DEVICE_INLINE void locate(const StreamJob& job) {
    ending_ = row_ < end_row_ && job.spans.parts == 1 ? PairEnding(job.product, job.gains, token_, row_) : PairEnding();
  }

  PairEnding ending_;
  int token_;
  int row_;
  int end_row_;
  int terms_;
  int adapter_term_;
};

template <int kTokenTiles>
TEMPER_DEVICE_INLINE void multiply_share(const StreamParams& p, RingReader& ring, const Share& share, int warp) {
  const StreamJob& job = share.job;
  const int team = warp / kStrands;
  const int strand = (warp + team) % kStrands;  // The strands that short spans leave idle fall on all schedulers.
  StrandSums<kTokenTiles> sums(share);
  Finisher finisher(share);
  auto dtype = static_cast<int>(job.dtype);
  compute_now(dtype);
  stage_tokens(share, [&] {
    wait_for_job_inputs(p, job);
    finisher.request_operand();
  });

#pragma unroll 1
  for (int batch_start = share.first_tile;;) {
    const int row_tiles = min(job.batch_tiles, share.end_tile - batch_start);
    if (team < row_tiles * share.spans) {
      visit_tile(static_cast<DType>(dtype), [&]<class Tile>(std::type_identity<Tile>) {
        sums.template add_lines<Tile>(ring, strand, job.product.weights.shrink);
      });
    }
    if (share.is_adapted()) {  // From the last warp down: those are the ones that a short last round leaves idle.
#pragma unroll 1
      for (int row_tile = kStreamWarps - 1 - warp; row_tile < row_tiles; row_tile += kStreamWarps) {
        sums.add_low_rank(share, batch_start + row_tile, [&] {
          if (batch_start == share.first_tile) wait_for_count(p.finished, job.hidden_ready);
        });
        sums.hand_on(adapter_offset(job) + row_tile * kQuads * sizeof(float2));
      }
    }
    workers().sync();
    finisher.finish(share);
    batch_start += row_tiles;
    if (batch_start == share.end_tile) break;
    workers().sync();
    finisher.next_batch(job);
  }

  if (job.spans.parts > 1 && workers().is_last_to_arrive(job.arrivals + share.arrival, job.spans.parts)) {
    merge_partials<kStreamWorkers, kTokenTiles == 1 ? 1 : 2>(
        job.product, job.gains, job.partials, decode_terms(job.product, job.spans),
        {share.first_tile, share.end_tile, share.first_token, share.tokens});
  }
}

constexpr int kFeederRegisters = 40;

// With one tile of tokens, a block leaves registers for the attention that it starts beside.
constexpr __host__ __device__ int stream_registers(int token_tiles) {
  return TEMPER_HOPPER && token_tiles == 1 ? 72 : 96;
}

template <int kTokenTiles>
__global__ void __maxnreg__(stream_registers(kTokenTiles)) stream_products(const __grid_constant__ StreamParams p) {
  constexpr bool kHasExperts = kTokenTiles == 1;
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
      if (kHasExperts && job.kind == JobKind::Route && threadIdx.x == kStreamWorkers) prefetch_router(job);
      if (job.kind == JobKind::Product) feed<kHasExperts>(p, ring, Share(job), team);
    }
    commit_copies();
    return wait_for_copies<0>();
  }

#if TEMPER_HOPPER
  grow_registers<(5 * stream_registers(kTokenTiles) - kFeederRegisters) / 32 * 8>();
#endif
  RingReader ring(RingSlots::of(team));

#pragma unroll 1
  for (int index = 0; index < p.job_count; ++index) {
    const StreamJob& job = p.jobs[index];
    if (!is_own(job)) continue;
    if (kHasExperts && job.kind == JobKind::Route) {
      route_row(job, [&] { wait_for_job_inputs(p, job); });
      count_share(p, job, 0);
      continue;
    }
    if (job.kind == JobKind::Norm) {
      const int row = blockIdx.x - job.first_block;
      static_assert(kDecodeNormThreads == kStreamWorkers);
      normalize_row<true, 2>(
          job.norm, row, kStreamWorkers, [&] { wait_for_job_inputs(p, job); },
          [&](int column, float4 values) { store(job.product.epilogue.out, row, column, values); });
      count_share(p, job, 0);
      continue;
    }
    const Share share(job);
    unsigned earliest = share.is_adapted() ? 0 : job.hidden_ready;  // Or it would be mistaken for a down projection.
    compute_now(earliest);
    multiply_share<kTokenTiles>(p, ring, share, warp);
    count_share(p, job, earliest);
  }
}

}  // namespace temper::cuda
