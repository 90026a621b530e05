// A block works out all that one key head and its value heads need of one chunk, apart from their matrices. Its warps
// first share out the convolutions, 16 rows of a head at a time, and then each takes one tile of the triangles.

#include "backends/cuda/delta/tile.cuh"

namespace temper::cuda {
namespace {

// A decay this strong is as good as zero, and a stronger one would cost the running sum its digits.
constexpr float kLeastLogDecay = -30;

constexpr int kPassRows = 8;  // Their loads are in flight together.

using Square = float[16][16 + 4];

// Convolves kPassRows rows of one head, from the sequence's row `first`. Rows past its end are zero. Queries and keys
// are brought to unit length, and have a `copy`.
template <class X>
TEMPER_DEVICE_INLINE void convolve(const DeltaParams& p, const StateSpan& span, int first, const Channels& channels,
                                   HeadRows& target, HeadRows* copy) {
  constexpr int kEarlier = kConvTaps - 1;
  Run<X, 2> loaded[kEarlier + kPassRows][2];
#pragma unroll
  for (int i = 0; i < kEarlier + kPassRows; ++i) {
    const X* row =
        element<X>(p.x, span.first_row + min(max(first + i - kEarlier, 0), span.row_count - 1), channels.first);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      loaded[i][side] = load_run<X, 2>(row, min(WarpHead::place(2 * side), channels.count - 2));
    }
  }
  WarpHead taps[kConvTaps];
  WarpHead window[kConvTaps];
  const auto input = [&](int i) {
    return WarpHead{{loaded[i][0][0], loaded[i][0][1], loaded[i][1][0], loaded[i][1][1]}};
  };
#pragma unroll
  for (int tap = 0; tap < kConvTaps; ++tap) {
    taps[tap] = WarpHead::load(p.taps + tap * p.shape.channels() + channels.first, channels.count);
    const int position = span.position + tap - kEarlier;
    const float* history = slot_of(p, span.from) + p.shape.history_offset(max(position, 0)) + channels.first;
    window[tap] =
        first > 0 || tap == kEarlier ? input(tap) : WarpHead::load(history, position >= 0 ? channels.count : 0);
  }

  WarpHead mixed[kPassRows];
#pragma unroll
  for (int i = 0; i < kPassRows; ++i) {
    window[(i + kEarlier) % kConvTaps] = input(i + kEarlier);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kConvTaps; ++tap) {
        sum = fmaf(taps[tap].elements[j], window[(i + tap) % kConvTaps].elements[j], sum);
      }
      mixed[i].elements[j] = silu(first + i < span.row_count ? sum : 0);
    }
  }
  const auto store_all = [&](HeadRows& rows) {
#pragma unroll
    for (int i = 0; i < 2 * kPassRows; ++i) {
      const float* pair = mixed[i / 2].elements + i % 2 * 2;
      *reinterpret_cast<uint32_t*>(&rows[first % kChunkRows + i / 2][WarpHead::place(i % 2 * 2)]) =
          pack_halves(pair[0], pair[1]);
    }
  };
  if (copy != nullptr) {
#pragma unroll
    for (WarpHead& row : mixed) row.rescale(1, kDeltaLengthEpsilon);
    store_all(*copy);
  }
  store_all(target);
}

// Each row's beta, and the sum of the logarithms of the decays from the start of the chunk: two rows a lane.
template <class X>
TEMPER_DEVICE_INLINE void find_rates(const DeltaParams& p, const StateSpan& span, int first, int head, Rates* rates) {
  const int row = 2 * lane_index();
  Rates pair[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    pair[i] = rates_of<X>(p, span.first_row + min(first + row + i, span.row_count - 1), head);
    pair[i].log_decay = first + row + i < span.row_count ? fmaxf(pair[i].log_decay, kLeastLogDecay) : 0;
  }
  float sum = pair[0].log_decay + pair[1].log_decay;
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += earlier;
  }
  __syncwarp();
  rates[row] = {pair[0].beta, sum - pair[1].log_decay};
  rates[row + 1] = {pair[1].beta, sum};
  __syncwarp();
}

// (I + beta * the part of `likeness` below the diagonal)^-1 * beta, by substitution. A lane has a column.
TEMPER_DEVICE_INLINE SumTile solve(SumTile likeness, const Rates* rates, Square& square) {
#pragma unroll
  for (int i = 0; i < 8; ++i) square[SumTile::row(i)][SumTile::column(i)] = likeness.sums[i];
  __syncwarp();
  float column[16];
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    float error = row == lane_index() ? 1 : 0;
#pragma unroll
    for (int earlier = 0; earlier < row; ++earlier) {
      error = fmaf(-load_run<float, 4>(square[row], earlier / 4 * 4)[earlier % 4], column[earlier], error);
    }
    column[row] = rates[row].beta * error;
  }
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    if (lane_index() < 16) square[row][lane_index()] = column[row];
  }
  __syncwarp();
  return likeness.apply([&](float, int i) { return square[SumTile::row(i)][SumTile::column(i)]; });
}

template <class X>
__global__ void __launch_bounds__(kPrepareWarps* kWarpLanes, 2) prepare(const __grid_constant__ DeltaParams p) {
  __shared__ KeyChunk shared;
  __shared__ Rates rates_of_warp[kTriangleTiles][kChunkRows];
  __shared__ __align__(16) Square squares[kChunkTiles];
  let_next_kernel_start();
  const StateSpan span = p.sequences[blockIdx.z];
  const int first = blockIdx.x * kChunkRows;
  if (first >= span.row_count) return leave_idle();
  wait_for_inputs();

  const int warp = warp_index();
  const int group = p.shape.value_heads / p.shape.key_heads;
  const auto value_head = [&](int i) {
    return p.shape.grouped ? blockIdx.y * group + i : i * p.shape.key_heads + blockIdx.y;
  };
  const int64_t chunk = first_chunk(span, blockIdx.z) + blockIdx.x;
  KeyChunk& key_chunk = p.key_chunks[chunk * p.shape.key_heads + blockIdx.y];
  constexpr int kPasses = kChunkRows / kPassRows;
  for (int task = warp; task < (2 + group) * kPasses; task += kPrepareWarps) {
    const int part = min(task / kPasses, 2);
    const int head = value_head(task / kPasses - part);
    convolve<X>(p, span, first + task % kPasses * kPassRows, Channels(p.shape, head, part),
                part < 2 ? key_chunk.parts[part] : p.value_chunks[chunk * p.shape.value_heads + head],
                part < 2 ? &shared.parts[part] : nullptr);
  }
  __syncthreads();
  if (warp >= kTriangleTiles) return;

  int rows = 0;
  while (warp >= in_triangle(rows + 1, 0)) ++rows;
  const int earlier = warp - in_triangle(rows, 0);
  SumTile scores;
  SumTile likeness;
#pragma unroll
  for (int tile = 0; tile < kHeadTiles; ++tile) {
    const FragmentA keys = load_tile(shared.parts[kKey], earlier, tile);
    scores.add_product(load_tile(shared.parts[kQuery], rows, tile), keys);
    likeness.add_product(load_tile(shared.parts[kKey], rows, tile), keys);
  }

  Rates* rates = rates_of_warp[warp];
  for (int member = 0; member < group; ++member) {
    find_rates<X>(p, span, first, value_head(member), rates);
    const auto decayed = [&](float sum, int i) {
      const int row = 16 * rows + SumTile::row(i);
      const int column = 16 * earlier + SumTile::column(i);
      return column <= row ? sum * __expf(rates[row].log_decay - rates[column].log_decay) : 0;
    };
    HeadChunk& out = p.head_chunks[chunk * p.shape.value_heads + value_head(member)];
    pack(out.scores[warp], SumTile(scores).apply(decayed).halves());
    SumTile tile = SumTile(likeness).apply(decayed);
    pack(out.solve[warp], (rows == earlier ? solve(tile, rates + 16 * rows, squares[rows]) : tile).halves());
    if (warp != in_triangle(1, 0)) continue;
    for (int row = lane_index(); row < kChunkRows; row += kWarpLanes) {
      out.from_start[row] = __expf(rates[row].log_decay);
      out.to_end[row] = __expf(rates[kChunkRows - 1].log_decay - rates[row].log_decay);
    }
  }
}

}  // namespace

Kernel<DeltaParams> prepare_kernel(bool half_x) { return half_x ? prepare<half> : prepare<float>; }

}  // namespace temper::cuda
