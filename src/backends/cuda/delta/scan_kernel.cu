// The scan takes one head of one sequence from chunk to chunk. Columns of the matrix never meet, so a warp keeps 16 of
// them in its tensor-core sums throughout, and a block's warps share only the chunk that was copied in for them. That
// also lets a head spread over several multiprocessors, and leaves the norm of its output to a kernel of its own.

#include "backends/cuda/delta/tile.cuh"
#include "backends/cuda/device/async_copy.cuh"

namespace temper::cuda {
namespace {

// [16 values, keys]
class Slice {
 public:
  TEMPER_DEVICE_INLINE Slice(const DeltaParams& p, int head, int value_tile)
      : p_(p), head_(head), first_value_(16 * value_tile) {}

  TEMPER_DEVICE_INLINE void load(const StateSpan& span) {
    const float* slot = slot_of(p_, span.from);
    if (span.stored > 0) each_cell([&](float& cell, int value, int key) { cell = slot[offset(value, key)]; });
    for (int position = span.stored; position < span.position; ++position) {
      const float* update = slot + p_.shape.log_offset(head_, position);
      const float* corrections = update + p_.shape.key_dim;
      const float decay = corrections[p_.shape.value_dim];
      each_cell([&](float& cell, int value, int key) { cell = updated(cell, decay, update[key], corrections[value]); });
    }
  }

  TEMPER_DEVICE_INLINE void store(float* slot) {
    each_cell([&](float& cell, int value, int key) { slot[offset(value, key)] = cell; });
  }

  // Leaves each row's read, [16 rows, 16 values] a tile, as `values` are.
  TEMPER_DEVICE_INLINE void advance(const ScanStage& chunk, const FragmentA (&values)[kChunkTiles],
                                    SumTile (&reads)[kChunkTiles]) {
    const HeadChunk& head = chunk.head;
    SumTile excess[kChunkTiles];  // [16 values, 16 rows]: the errors, negated.
#pragma unroll
    for (int keys = 0; keys < kHeadTiles; ++keys) {
      const FragmentA cells = tiles_[keys].halves();
#pragma unroll
      for (int rows = 0; rows < kChunkTiles; ++rows) {
        excess[rows].add_product(cells, load_tile(chunk.key.parts[kKey], rows, keys));
        reads[rows].add_product(load_tile(chunk.key.parts[kQuery], rows, keys), cells);
      }
      tiles_[keys].apply([&](float cell, int) { return cell * head.from_start[kChunkRows - 1]; });
    }
#pragma unroll
    for (int rows = 0; rows < kChunkTiles; ++rows) {
      const float* decays = head.from_start + 16 * rows;
      const FragmentA wanted = transposed(values[rows]);
      reads[rows].apply([&](float read, int i) { return read * decays[SumTile::row(i)]; });
      excess[rows].apply([&](float sum, int i) {
        const float2 pair = __half22float2(as_halves(wanted.pairs[i / 2]));
        return fmaf(decays[SumTile::column(i)], sum, -(i % 2 == 0 ? pair.x : pair.y));
      });
    }

#pragma unroll
    for (int rows = 0; rows < kChunkTiles; ++rows) {
      SumTile corrections;
      corrections.add_product(excess[rows].apply([](float sum, int) { return -sum; }).halves(),
                              unpack(head.solve[in_triangle(rows, rows)]));
      const FragmentA whole = corrections.halves();
#pragma unroll
      for (int later = rows + 1; later < kChunkTiles; ++later) {
        excess[later].add_product(whole, unpack(head.solve[in_triangle(later, rows)]));
      }
#pragma unroll
      for (int later = rows; later < kChunkTiles; ++later) {
        reads[later].add_product(unpack(head.scores[in_triangle(later, rows)]), whole);
      }
      const float* decays = head.to_end + 16 * rows;
      const FragmentA decayed =
          corrections.apply([&](float sum, int i) { return sum * decays[SumTile::column(i)]; }).halves();
#pragma unroll
      for (int keys = 0; keys < kHeadTiles; ++keys) {
        tiles_[keys].add_product(decayed, load_tile<true>(chunk.key.parts[kKey], rows, keys));
      }
    }
  }

 private:
  TEMPER_DEVICE_INLINE int64_t offset(int value, int key) const {
    return p_.shape.matrix_offset(head_) + value * p_.shape.key_dim + key;
  }

  template <class Use>
  TEMPER_DEVICE_INLINE void each_cell(Use use) {
#pragma unroll
    for (int keys = 0; keys < kHeadTiles; ++keys) {
      if (16 * keys >= p_.shape.key_dim) break;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        use(tiles_[keys].sums[i], first_value_ + SumTile::row(i), 16 * keys + SumTile::column(i));
    }
  }

  const DeltaParams& p_;
  int head_;
  int first_value_;
  SumTile tiles_[kHeadTiles];
};

// The sequence's blocks share this out, now that the convolution has read what it replaces.
TEMPER_DEVICE_INLINE void keep_history(const DeltaParams& p, const StateSpan& span) {
  constexpr int kKept = kConvTaps - 1;
  const int thread = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  const int channels = p.shape.channels();
  for (int i = thread; i < kKept * channels; i += gridDim.y * gridDim.x * blockDim.x) {
    const int row = span.row_count - kKept + i / channels;
    if (span.position + row < 0) continue;
    const int place = p.shape.history_offset(span.position + row) + i % channels;
    slot_of(p, span.to)[place] = row < 0 ? slot_of(p, span.from)[place] : load(p.x, span.first_row + row, i % channels);
  }
}

__global__ void __launch_bounds__(kHeadTiles* kWarpLanes) scan(const __grid_constant__ DeltaParams p) {
  __shared__ Barrier copied[kScanStages];
  auto* stages = reinterpret_cast<ScanStage*>(dynamic_shared_memory());
  let_next_kernel_start();
  const StateSpan span = p.sequences[blockIdx.z];
  if (span.row_count == 0) return leave_idle();
  if (threadIdx.x < kScanStages) copied[threadIdx.x].init(2 * kWarpCopyArrivals);
  fence_shared_for_async();
  __syncthreads();
  wait_for_inputs();

  const int head = blockIdx.y;
  const int value_tile = blockIdx.x * (blockDim.x / kWarpLanes) + warp_index();
  const bool has_values = 16 * value_tile < p.shape.value_dim;
  const int chunks = (span.row_count + kChunkRows - 1) / kChunkRows;
  const int64_t first = first_chunk(span, blockIdx.z);
  const KeyChunk* key_chunks = p.key_chunks + first * p.shape.key_heads + p.shape.key_head_of(head);
  const int64_t first_head = first * p.shape.value_heads + head;
  const auto fetch = [&](int chunk) {
    if (warp_index() != 0 || chunk >= chunks) return;
    const auto copy = [&]<class T>(T& target, const T& source) {
      warp_copy<Reuse::Likely>(reinterpret_cast<std::byte*>(&target), reinterpret_cast<const std::byte*>(&source),
                               sizeof(T), copied[chunk % kScanStages]);
    };
    copy(stages[chunk % kScanStages].key, key_chunks[chunk * p.shape.key_heads]);
    copy(stages[chunk % kScanStages].head, p.head_chunks[first_head + chunk * p.shape.value_heads]);
  };
  for (int chunk = 0; chunk < kScanStages; ++chunk) fetch(chunk);

  Slice slice(p, head, value_tile);
  if (has_values) slice.load(span);
  FragmentA values[kChunkTiles];
  const auto fetch_values = [&](int chunk) {
    const HeadRows& source = p.value_chunks[first_head + min(chunk, chunks - 1) * p.shape.value_heads];
#pragma unroll
    for (int rows = 0; rows < kChunkTiles; ++rows) values[rows] = fetch_tile(source, rows, value_tile);
  };
  fetch_values(0);

  for (int chunk = 0; chunk < chunks; ++chunk) {
    copied[chunk % kScanStages].wait(chunk / kScanStages % 2);
    const FragmentA own_values[] = {values[0], values[1], values[2], values[3]};
    fetch_values(chunk + 1);
    SumTile reads[kChunkTiles];
    slice.advance(stages[chunk % kScanStages], own_values, reads);
    __syncthreads();
    fetch(chunk + kScanStages);

    const int rows_left = has_values ? span.row_count - kChunkRows * chunk : 0;
    const int64_t first_row = span.first_row + kChunkRows * chunk;
    const auto store_reads = [&]<class T>(T) {
      T* corner = element<T>(p.out, first_row, head * p.shape.value_dim + 16 * value_tile);
#pragma unroll
      for (int i = 0; i < 8 * kChunkTiles; i += 2) {
        const int row = i / 8 * 16 + SumTile::row(i % 8);
        const int place = row * p.shape.values() + SumTile::column(i % 8);
        if (row < rows_left) store_floats<T, 2>(corner, place, reads[i / 8].sums + i % 8);
      }
    };
    p.out.is_half ? store_reads(half{}) : store_reads(float{});
  }
  if (has_values) slice.store(slot_of(p, span.to));
  keep_history(p, span);
}

// A block has a row, whose heads its warps take in turn, in place.
template <class X>
__global__ void __launch_bounds__(kGatedNormThreads) gated_norm(const __grid_constant__ DeltaParams p) {
  let_next_kernel_start();
  const int size = p.shape.value_dim;
  const WarpHead gain = WarpHead::load(p.gain, size);
  wait_for_inputs();
  const int row = blockIdx.x;
  for (int head = warp_index(); head < p.shape.value_heads; head += kGatedNormThreads / kWarpLanes) {
    const WarpHead z = load_z<X>(p, row, head);
    const WarpHead read = p.out.is_half ? WarpHead::load(element<half>(p.out, row, head * size), size)
                                        : WarpHead::load(element<float>(p.out, row, head * size), size);
    store_gated_norm(p, row, head, read, z, gain);
  }
}

}  // namespace

Kernel<DeltaParams> scan_kernel() { return scan; }
Kernel<DeltaParams> gated_norm_kernel(bool half_x) { return half_x ? gated_norm<half> : gated_norm<float>; }

}  // namespace temper::cuda
