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

  // Leaves each row's read, [16 rows, 16 values] a tile.
  TEMPER_DEVICE_INLINE void advance(const ScanStage& chunk, const FragmentA (&values)[kChunkTiles],
                                    SumTile (&reads)[kChunkTiles]) {
    SumTile predicted[kChunkTiles];
#pragma unroll
    for (int keys = 0; keys < kHeadTiles; ++keys) {
      const FragmentA cells = tiles_[keys].halves();
#pragma unroll
      for (int rows = 0; rows < kChunkTiles; ++rows) {
        predicted[rows].add_product(cells, load_tile(chunk.key.keys, rows, keys));
        reads[rows].add_product(load_tile(chunk.key.queries, rows, keys), cells);
      }
    }

    FragmentA errors[kChunkTiles];
#pragma unroll
    for (int rows = 0; rows < kChunkTiles; ++rows) {
      const float* decays = chunk.head.from_start + 16 * rows;
      reads[rows].apply([&](float read, int i) { return read * decays[SumTile::row(i)]; });
      errors[rows] = predicted[rows]
                         .apply([&](float sum, int i) {
                           const float2 pair = __half22float2(as_halves(values[rows].pairs[i / 2]));
                           return fmaf(-decays[SumTile::column(i)], sum, i % 2 == 0 ? pair.x : pair.y);
                         })
                         .halves();
    }

    SumTile corrections[kChunkTiles];
#pragma unroll
    for (int earlier = 0; earlier < kChunkTiles; ++earlier) {
#pragma unroll
      for (int rows = earlier; rows < kChunkTiles; ++rows) {
        corrections[rows].add_product(errors[earlier], unpack(chunk.head.solve[in_triangle(rows, earlier)]));
      }
    }

    const float decay = chunk.head.from_start[kChunkRows - 1];
#pragma unroll
    for (SumTile& tile : tiles_) tile.apply([&](float cell, int) { return cell * decay; });
#pragma unroll
    for (int earlier = 0; earlier < kChunkTiles; ++earlier) {
      const FragmentA whole = corrections[earlier].halves();
#pragma unroll
      for (int rows = earlier; rows < kChunkTiles; ++rows) {
        reads[rows].add_product(unpack(chunk.head.scores[in_triangle(rows, earlier)]), whole);
      }
      const float* decays = chunk.head.to_end + 16 * earlier;
      const FragmentA decayed =
          corrections[earlier].apply([&](float sum, int i) { return sum * decays[SumTile::column(i)]; }).halves();
#pragma unroll
      for (int keys = 0; keys < kHeadTiles; ++keys) {
        tiles_[keys].add_product(decayed, load_tile<true>(chunk.key.keys, earlier, keys));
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
  const int thread = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  for (int channel = thread; channel < p.shape.channels(); channel += gridDim.y * gridDim.x * blockDim.x) {
    for (int row = max(span.row_count - (kConvTaps - 1), -span.position); row < span.row_count; ++row) {
      const int64_t place = p.shape.history_offset(span.position + row) + channel;
      slot_of(p, span.to)[place] = row < 0 ? slot_of(p, span.from)[place] : load(p.x, span.first_row + row, channel);
    }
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
  keep_history(p, span);

  for (int chunk = 0; chunk < chunks; ++chunk) {
    const ValueChunk* value_chunk = p.value_chunks + first_head + chunk * p.shape.value_heads;
    FragmentA values[kChunkTiles];
#pragma unroll
    for (int rows = 0; rows < kChunkTiles; ++rows) values[rows] = unpack(value_chunk->tiles[value_tile][rows]);
    if (chunk + 1 < chunks) prefetch_line(&value_chunk[p.shape.value_heads].tiles[value_tile][0][4 * lane_index()]);
    copied[chunk % kScanStages].wait(chunk / kScanStages % 2);

    SumTile reads[kChunkTiles];
    slice.advance(stages[chunk % kScanStages], values, reads);
    __syncthreads();
    fetch(chunk + kScanStages);
#pragma unroll
    for (int i = 0; i < 8 * kChunkTiles; i += 2) {
      const int row = kChunkRows * chunk + i / 8 * 16 + SumTile::row(i % 8);
      const int column = head * p.shape.value_dim + 16 * value_tile + SumTile::column(i % 8);
      const float* pair = reads[i / 8].sums + i % 8;
      if (has_values && row < span.row_count) store(p.out, span.first_row + row, column, float2{pair[0], pair[1]});
    }
  }
  if (has_values) slice.store(slot_of(p, span.to));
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
