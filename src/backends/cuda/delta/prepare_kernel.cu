// A block works out all that one head needs of one chunk, apart from the matrix. Each warp has 16 of the rows.

#include "backends/cuda/delta/tile.cuh"

namespace temper::cuda {
namespace {

// A decay this strong is as good as zero, and a stronger one would cost the running sum its digits.
constexpr float kLeastLogDecay = -30;

// It takes the place of the values, row for row.
using Square = float[kChunkRows][kChunkRows + 4];
static_assert(sizeof(Square) == sizeof(HeadRows));

// Convolves the warp's rows of one part, which begin at the sequence's row `first`. Rows past its end are zero.
template <class X>
TEMPER_DEVICE_INLINE void convolve(const DeltaParams& p, const StateSpan& span, int first, const Channels& channels,
                                   bool unit_length, HeadRows& rows, HeadRows* copy) {
  constexpr int kEarlier = kConvTaps - 1;
  WarpHead taps[kConvTaps];
#pragma unroll
  for (int tap = 0; tap < kConvTaps; ++tap) {
    taps[tap] = WarpHead::load(p.taps + tap * p.shape.channels() + channels.first, channels.count);
  }
  Run<X, 2> inputs[kEarlier + 16][2];
#pragma unroll
  for (int i = 0; i < kEarlier + 16; ++i) {
    const X* row =
        element<X>(p.x, span.first_row + min(max(first + i - kEarlier, 0), span.row_count - 1), channels.first);
#pragma unroll
    for (int side = 0; side < 2; ++side)
      inputs[i][side] = load_run<X, 2>(row, min(WarpHead::place(2 * side), channels.count - 2));
  }

  WarpHead window[kConvTaps];
#pragma unroll
  for (int i = 0; i < kEarlier + 16; ++i) {
    WarpHead& latest = window[i % kConvTaps];
#pragma unroll
    for (int j = 0; j < 4; ++j) latest.elements[j] = inputs[i][j / 2][j % 2];
    if (i < kEarlier) {
      if (first > 0) continue;
      const int position = span.position + i - kEarlier;
      const float* history = slot_of(p, span.from) + p.shape.history_offset(max(position, 0));
      latest = WarpHead::load(history + channels.first, position >= 0 ? channels.count : 0);
      continue;
    }
    WarpHead mixed;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kConvTaps; ++tap) {
        sum = fmaf(taps[tap].elements[j], window[(i + 1 + tap) % kConvTaps].elements[j], sum);
      }
      mixed.elements[j] = first + i - kEarlier < span.row_count ? silu(sum) : 0;
    }
    if (unit_length) mixed.rescale(1, kDeltaLengthEpsilon);
    const int row = (first + i - kEarlier) % kChunkRows;
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
      const uint32_t pair = pack_halves(mixed.elements[j], mixed.elements[j + 1]);
      *reinterpret_cast<uint32_t*>(&rows[row][WarpHead::place(j)]) = pair;
      if (copy != nullptr) *reinterpret_cast<uint32_t*>(&(*copy)[row][WarpHead::place(j)]) = pair;
    }
  }
}

// One warp sums the logarithms of the decays along the chunk, two rows a lane.
template <class X>
TEMPER_DEVICE_INLINE void find_rates(const DeltaParams& p, const StateSpan& span, int first, int head, Rates* rates,
                                     HeadChunk& out) {
  const int row = 2 * lane_index();
  Rates pair[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    pair[i] = first + row + i < span.row_count ? rates_of<X>(p, span.first_row + first + row + i, head) : Rates{};
    pair[i].log_decay = fmaxf(pair[i].log_decay, kLeastLogDecay);
  }
  float sum = pair[0].log_decay + pair[1].log_decay;
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += earlier;
  }
  pair[0].log_decay = sum - pair[1].log_decay;
  pair[1].log_decay = sum;
  const float total = __shfl_sync(kAllLanes, sum, kWarpLanes - 1);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    rates[row + i] = pair[i];
    out.from_start[row + i] = __expf(pair[i].log_decay);
    out.to_end[row + i] = __expf(total - pair[i].log_decay);
  }
}

// Replaces `lower`, of which only the part below the diagonal is read, by (I + lower)^-1 * beta. A thread has a column.
TEMPER_DEVICE_INLINE void invert(Square& lower, const Rates* rates) {
  if (threadIdx.x >= kChunkRows) return;
  float column[kChunkRows];
  const float beta = rates[threadIdx.x].beta;
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
    float sums[2] = {row == threadIdx.x ? beta : 0, 0};
#pragma unroll
    for (int first = 0; first < row; first += 4) {
      const Run<float, 4> factors = load_run<float, 4>(lower[row], first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < row) sums[i % 2] = fmaf(-factors[i], column[first + i], sums[i % 2]);
      }
    }
    column[row] = sums[0] + sums[1];
  }
  asm volatile("bar.sync 1, %0;" ::"n"(kChunkRows) : "memory");
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) lower[row][threadIdx.x] = column[row];
}

template <class X>
__global__ void __launch_bounds__(kPrepareThreads, 4) prepare(const __grid_constant__ DeltaParams p) {
  __shared__ Rates rates[kChunkRows];  // Here log_decay is the sum from the start of the chunk.
  let_next_kernel_start();
  const StateSpan span = p.sequences[blockIdx.z];
  const int first = blockIdx.x * kChunkRows;
  if (first >= span.row_count) return leave_idle();
  wait_for_inputs();

  const int head = blockIdx.y;
  const int warp = warp_index();
  const int64_t chunk = first_chunk(span, blockIdx.z) + blockIdx.x;
  KeyChunk& key_chunk = p.key_chunks[chunk * p.shape.key_heads + p.shape.key_head_of(head)];
  HeadChunk& head_chunk = p.head_chunks[chunk * p.shape.value_heads + head];
  auto* parts = reinterpret_cast<HeadRows*>(dynamic_shared_memory());
#pragma unroll 1
  for (int part = 0; part < 3; ++part) {
    const Channels channels(p.shape, head, part);
    HeadRows* copy = part == 2 || !channels.owned ? nullptr : part == 0 ? &key_chunk.queries : &key_chunk.keys;
    convolve<X>(p, span, first + 16 * warp, channels, part < 2, parts[part], copy);
  }
  if (warp == 0) find_rates<X>(p, span, first, head, rates, head_chunk);
  __syncwarp();
  ValueChunk& values = p.value_chunks[chunk * p.shape.value_heads + head];
#pragma unroll
  for (int tile = 0; tile < kHeadTiles; ++tile) pack(values.tiles[tile][warp], load_tile<true>(parts[2], warp, tile));
  __syncthreads();

  Square& square = reinterpret_cast<Square&>(parts[2]);
  for (int earlier = 0; earlier <= warp; ++earlier) {
    SumTile scores;
    SumTile likeness;
#pragma unroll
    for (int tile = 0; tile < kHeadTiles; ++tile) {
      const FragmentA keys = load_tile(parts[1], earlier, tile);
      scores.add_product(load_tile(parts[0], warp, tile), keys);
      likeness.add_product(load_tile(parts[1], warp, tile), keys);
    }
    scores.apply([&](float score, int i) {
      const int row = 16 * warp + SumTile::row(i);
      const int column = 16 * earlier + SumTile::column(i);
      const float decay = column <= row ? __expf(rates[row].log_decay - rates[column].log_decay) : 0;
      square[row][column] = likeness.sums[i] * decay * rates[row].beta;
      return score * decay;
    });
    pack(head_chunk.scores[in_triangle(warp, earlier)], scores.halves());
  }
  __syncthreads();
  invert(square, rates);
  __syncthreads();

  for (int earlier = 0; earlier <= warp; ++earlier) {
    const auto entry = [&](float, int i) {
      return square[16 * warp + SumTile::row(i)][16 * earlier + SumTile::column(i)];
    };
    pack(head_chunk.solve[in_triangle(warp, earlier)], SumTile().apply(entry).halves());
  }
}

}  // namespace

Kernel<DeltaParams> prepare_kernel(bool half_x) { return half_x ? prepare<half> : prepare<float>; }

}  // namespace temper::cuda
