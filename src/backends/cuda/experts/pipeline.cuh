#pragma once

// What the two grouped kernels share. A persistent block takes every gridDim-th job: one group of picks times a block
// of its expert's row tiles. Four producer warps run ahead through the jobs, and fill one ring with packed weight tiles
// and another with the picks' rows of x, gathered into the swizzled layout that ldmatrix and wgmma both read.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/experts/params.h"
#include "backends/cuda/linear/epilogue.cuh"

namespace temper::cuda {

constexpr int kProducerWarps = kProducerThreads / kWarpLanes;
constexpr int kPickChunkBytes = kChunkColumns * 2;

// One side's place in a ring of stages.
class Ring {
 public:
  TEMPER_DEVICE_INLINE Ring(std::byte* start, int stage_bytes, int stages, Barrier* barriers)
      : start_(start), barriers_(barriers), stage_bytes_(stage_bytes), stages_(stages) {}

  // Any kMaxGroupStages threads.
  TEMPER_DEVICE_INLINE void init(int stage, int producers, int consumer_warps) {
    barriers_[stage].init(producers);
    barriers_[kMaxGroupStages + stage].init(consumer_warps);
  }

  TEMPER_DEVICE_INLINE std::byte* wait_for_room() {
    barriers_[kMaxGroupStages + cursor_.stage].wait(cursor_.parity ^ 1);
    return data();
  }

  TEMPER_DEVICE_INLINE const std::byte* wait_for_data() {
    filled().wait(cursor_.parity);
    return data();
  }

  TEMPER_DEVICE_INLINE void release(int stage) {
    __syncwarp();
    if (lane_index() == 0) barriers_[kMaxGroupStages + stage].arrive();
  }

  TEMPER_DEVICE_INLINE std::byte* data() const { return start_ + cursor_.stage * stage_bytes_; }
  TEMPER_DEVICE_INLINE Barrier& filled() { return barriers_[cursor_.stage]; }
  TEMPER_DEVICE_INLINE int stage() const { return cursor_.stage; }
  TEMPER_DEVICE_INLINE void advance() { cursor_.advance(stages_); }
  TEMPER_DEVICE_INLINE std::byte* end() const { return start_ + stages_ * stage_bytes_; }

 private:
  std::byte* start_;
  Barrier* barriers_;  // Filled, then drained.
  int stage_bytes_;
  int stages_;
  RingCursor cursor_;
};

class Pipeline {
 public:
  // The whole block calls this.
  TEMPER_DEVICE_INLINE explicit Pipeline(const GroupedParams& p)
      : x(dynamic_shared_memory(), x_stage_bytes(p), p.x_stages, barriers(p)),
        weights(x.end(), weight_stage_bytes(p), p.weight_stages, barriers(p) + 2 * kMaxGroupStages),
        p_(p) {
    if (threadIdx.x < kMaxGroupStages) {
      const int consumer_warps = blockDim.x / kWarpLanes - kProducerWarps;
      x.init(threadIdx.x, kProducerThreads, consumer_warps);
      weights.init(threadIdx.x, kWarpCopyArrivals * p.block_row_tiles, consumer_warps);
      fence_shared_for_async();
    }
    __syncthreads();
    wait_for_inputs();
    let_next_kernel_start();
  }

  // Calls visit(group, first row tile). Jobs that run together share a group's x, and an expert's weights, in L2.
  template <class Visit>
  TEMPER_DEVICE_INLINE void for_each_job(Visit visit) const {
    const unsigned row_blocks = (p_.product.row_tiles + p_.block_row_tiles - 1) / p_.block_row_tiles;
    const unsigned jobs = *p_.grouping.group_count * row_blocks;
#pragma unroll 1
    for (unsigned job = blockIdx.x; job < jobs; job += gridDim.x) {
      const Group group = p_.grouping.groups[job / row_blocks];
      visit(group, static_cast<int>(job % row_blocks) * p_.block_row_tiles);
    }
  }

  // A thread copies the same 16 bytes of each chunk, for every sixteenth pick. Past the last row tile a warp brings
  // that one again, and rows of x past the group's keep what they held: nothing is stored from either.
  template <int kMaxPicks, Reuse kReuse>
  TEMPER_DEVICE_INLINE void produce() {
    constexpr int kPickStep = kProducerThreads / 8;
    const ExpertProduct& product = p_.product;
    const int warp = warp_index();
    const int first_pick = threadIdx.x / 8;
    const int own_place = first_pick * kPickChunkBytes + (threadIdx.x % 8 ^ first_pick % 8) * 16;
    for_each_job([&](const Group& group, int first_row_tile) {
      unsigned rows[kMaxPicks / kPickStep];
#pragma unroll
      for (int i = 0; i < kMaxPicks / kPickStep; ++i) {
        const unsigned pick = p_.grouping.order[group.first + min(first_pick + i * kPickStep, group.count - 1)];
        rows[i] = pick / product.sharing;
      }
      int column = threadIdx.x % 8 * 8;
#pragma unroll 1
      for (int column_tile = 0; column_tile < product.column_tiles; ++column_tile) {
        std::byte* tiles = weights.wait_for_room();
#pragma unroll 1
        for (int i = warp; i < p_.block_row_tiles; i += kProducerWarps) {
          const int64_t row_tile =
              int64_t{group.expert} * product.row_tiles + min(first_row_tile + i, product.row_tiles - 1);
          warp_copy<kReuse>(tiles + i * product.tile_bytes,
                            product.tiles + (row_tile * product.column_tiles + column_tile) * product.tile_bytes,
                            product.tile_bytes, weights.filled());
        }
        weights.advance();

#pragma unroll 1
        for (int done = 0; done < product.tile_chunks; done += p_.stage_chunks) {
          std::byte* target = x.wait_for_room() + own_place;
#pragma unroll 1
          for (int chunk = 0; chunk < p_.stage_chunks; ++chunk, column += kChunkColumns) {
            const bool present = column < product.columns;
            const half* first_row = element<half>(product.x, 0, present ? column : 0);
#pragma unroll
            for (int i = 0; i < kMaxPicks / kPickStep; ++i) {
              if (first_pick + i * kPickStep >= group.count) continue;
              copy_16(target + i * kPickStep * kPickChunkBytes,
                      first_row + uint64_t{rows[i]} * static_cast<unsigned>(product.x.row_stride), present);
            }
            target += p_.group_picks * kPickChunkBytes;
          }
          asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(x.filled().address()) : "memory");
          x.advance();
        }
      }
    });
    commit_copies();
    wait_for_copies<0>();
  }

  // Stores a warp's sums, which are in the tensor cores' layout, for kRowTiles row tiles from `row_tile`.
  template <int kRowTiles, int kSums>
  TEMPER_DEVICE_INLINE void finish(const Group& group, int row_tile, const float (&sums)[kRowTiles][kSums]) const {
    const auto place = [](int i) { return i / 2 * 8 + 2 * quad_lane() + i % 2; };
    int picks[kSums / 2];
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) picks[i] = p_.grouping.order[group.first + min(place(i), group.count - 1)];

    const auto store_all = [&](auto put) {
#pragma unroll
      for (int i = 0; i < kSums / 2; ++i) {
#pragma unroll
        for (int tile = 0; tile < kRowTiles; ++tile) {
          if (place(i) >= group.count || row_tile + tile >= p_.product.row_tiles) continue;
          const float unit = p_.product.shrink.unit;
          put(picks[i], (row_tile + tile) * (kTileRows / 2) + quad_index(), unit * sums[tile][i / 2 * 4 + i % 2],
              unit * sums[tile][i / 2 * 4 + i % 2 + 2]);
        }
      }
    };
    if (p_.product.gated) {
      store_all([&](int pick, int pair, float gate, float up) { store(p_.out, pick, pair, silu(gate) * up); });
    } else {
      store_all([&](int pick, int pair, float even, float odd) {
        store(p_.out, pick, 2 * pair, float2{even * p_.out_scale, odd * p_.out_scale});
      });
    }
  }

  Ring x;
  Ring weights;

 private:
  static TEMPER_DEVICE_INLINE int x_stage_bytes(const GroupedParams& p) {
    return p.stage_chunks * p.group_picks * kPickChunkBytes;
  }
  static TEMPER_DEVICE_INLINE int weight_stage_bytes(const GroupedParams& p) {
    return p.block_row_tiles * p.product.tile_bytes;
  }
  static TEMPER_DEVICE_INLINE Barrier* barriers(const GroupedParams& p) {
    return reinterpret_cast<Barrier*>(dynamic_shared_memory() + p.x_stages * x_stage_bytes(p) +
                                      p.weight_stages * weight_stage_bytes(p));
  }

  const GroupedParams& p_;
};

}  // namespace temper::cuda
