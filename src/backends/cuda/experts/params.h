#pragma once

// The arguments of the kernels that multiply by experts. A "pick" is one slot of one row, numbered row * used + slot.
//
// The arithmetic of decode rows, in every kernel that takes them: each weight tile is summed from zero on the tensor
// cores, and is a strand of a span of four, as in linear/spans.h. The picks' results are then multiplied by their
// weights and added in order, and the residual last.

#include "backends/cuda/kernel.h"
#include "backends/cuda/weights/tile_shape.h"
#include "core/dtype.h"

namespace temper::cuda {

// Each pick's expert times its row of x.
struct ExpertProduct {
  const std::byte* tiles;  // [expert][row_tiles][column_tiles]
  Shrink shrink;
  DType dtype;
  int tile_bytes;
  int tile_chunks;
  int row_tiles;  // Of one expert.
  int column_tiles;
  int columns;
  Activations x;  // f16
  int sharing;    // The neighbouring picks that read one row of x.
  bool gated;     // A pair of rows gives one output, silu(even) * odd.
};

// How the picks of a row are added up.
struct Mixing {
  const float* weights;
  const float* residual;  // May be null.
  float* out;
  int used;
  int outputs;
};

// Some picks of one expert: a run of `order`.
struct alignas(16) Group {
  int expert;
  int first;
  int count;
};

struct Grouping {
  int32_t* order;  // The picks, by expert.
  Group* groups;
  int32_t* group_count;
};

constexpr int kSortThreads = 1024;  // At least one an expert.

// Grid: a power of two.
struct SortParams {
  const int32_t* picks;
  int count;
  int group_picks;  // The most in a group.
  Grouping grouping;
};

Kernel<SortParams> sort_kernel();

constexpr int kProducerThreads = 128;
constexpr int kMaxGroupStages = 8;
constexpr int kGroupBarrierBytes = 4 * kMaxGroupStages * 8;
constexpr int kMaxMmaPicks = 32;
constexpr int kMaxGroupPicks = 128;
constexpr int kMaxGroupRowTiles = 16;

// Grid: at most one block a multiprocessor. Shared memory: x stages, weight stages, barriers.
struct GroupedParams {
  ExpertProduct product;
  Grouping grouping;
  Activations out;  // By pick.
  float out_scale;  // For results that are not gated.
  int group_picks;
  int block_row_tiles;
  int stage_chunks;  // Of x.
  int x_stages;
  int weight_stages;
};

// It has a warp for each of the block's row tiles, after the producers, and x stages as wide as a tile.
Kernel<GroupedParams> grouped_mma_kernel();

// It has eight warps for 16 row tiles, and x stages of one chunk. These formats have one.
#define TEMPER_GROUPED_WGMMA_FORMATS(X) X(F16) X(Q8_0) X(Q4_0) X(Q5_0) X(Q4_K) X(Q5_K) X(Q6_K)
constexpr int kGroupedWgmmaThreads = kProducerThreads + 8 * kWarpLanes;

template <DType kType>
Kernel<GroupedParams> grouped_wgmma_kernel();

constexpr int kMixThreads = 128;

// Grid: rows, by outputs over 4 * kMixThreads.
struct MixParams {
  Activations terms;  // By pick.
  float term_scale;
  Mixing mixing;
};

Kernel<MixParams> mix_kernel();

}  // namespace temper::cuda
