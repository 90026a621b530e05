#pragma once

#include <vector_types.h>

#include <type_traits>

#include "backends/cuda/attention/slab.h"
#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kMaxHeadSize = 256;

struct HeadSizes {
  int key;
  int value;
};

// Attention kernels are built for these sizes, and pad the others.
constexpr HeadSizes padded_sizes(int key, int value) {
  if (key <= 64 && value <= 64) return {64, 64};
  if (key <= 192 && value <= 128) return {key <= 128 ? 128 : 192, 128};
  return {256, 256};
}

// Returns pick(key size, value size), with both as constants.
template <class Pick>
auto for_sizes(HeadSizes padded, Pick pick) {
  using std::integral_constant;
  if (padded.key == 64) return pick(integral_constant<int, 64>{}, integral_constant<int, 64>{});
  if (padded.key == 128) return pick(integral_constant<int, 128>{}, integral_constant<int, 128>{});
  if (padded.key == 192) return pick(integral_constant<int, 192>{}, integral_constant<int, 128>{});
  return pick(integral_constant<int, 256>{}, integral_constant<int, 256>{});
}

// The usual caches, whose keys and values are alike in type and padded size, have kernels of their own: code that runs
// once in a launch costs by its length. One more kernel takes any cache, and alone takes a mask or a cap.
constexpr DType kAnyCacheType = DType::F32;

// Returns pick(type), with that as a constant.
template <class Pick>
auto for_kernel_type(DType type, Pick pick) {
  using std::integral_constant;
  if (type == DType::F16) return pick(integral_constant<DType, DType::F16>{});
  if (type == DType::Q8_0) return pick(integral_constant<DType, DType::Q8_0>{});
  if (type == DType::Q4_0) return pick(integral_constant<DType, DType::Q4_0>{});
  return pick(integral_constant<DType, kAnyCacheType>{});
}

constexpr int kRopeWarps = 8;

// Grid: rows, by any number of blocks that share a row's heads.
struct RopeStoreParams {
  Activations queries;
  Activations keys;
  Activations values;
  Activations out;
  const float* query_gain;  // May be null.
  const float* key_gain;    // May be null.
  const float* frequencies;
  const int32_t* positions;
  const int32_t* slots;
  Slabs key_slabs;
  Slabs value_slabs;
  int heads;
  int query_stride;
  int pairs;
  float epsilon;
  float magnitude;
  bool adjacent_pairs;
};

Kernel<RopeStoreParams> rope_store_kernel(DType kernel_type, HeadSizes padded);

// ops/attention.h's SequenceSpan, as one load.
struct alignas(16) Sequence {
  int32_t first_row;
  int32_t row_count;
  int32_t kv_length;
  int32_t first_page;
};

// The queries of one KV head in one sequence are counted through rows, and within a row through that head's group.
// Tiles of them share every key that they read.
struct AttentionParams {
  Activations queries;  // f16
  Activations out;
  Slabs keys;
  Slabs values;
  const Sequence* sequences;
  const int32_t* pages;
  Activations gates;   // May be absent.
  const float* sinks;  // May be null.
  const float* mask;   // May be null.
  int64_t mask_stride;
  int group;         // Query heads a KV head.
  int window;        // Positive.
  float cap_scale;   // If not zero, a score s becomes tanh(s * cap_scale).
  float log2_scale;  // Then it is multiplied by this, into the exponent of 2.
  float mask_scale;  // Brings the mask to the units that a score has between those two steps.
  int stages;
  bool is_causal;
};

// A row's keys are cut into splits at fixed pages, whatever else is in the step. Splits lengthen with depth, so that a
// short context spreads over many blocks and a long one leaves few parts to merge: they come in tiers, each with splits
// twice as long as the one before, and reaching four times as deep. The last tier has no end.
struct SplitRule {
  static constexpr int kTiers = 4;

  int first_length_log2;  // Of a split of the first tier, in pages.
  int first_reach;        // The page at which that tier ends.

  TEMPER_INLINE constexpr int first_page(int split) const {
    int tier = 0;
    while (tier < kTiers - 1 && split >= skipped(tier) + (first_splits() << tier)) ++tier;
    return (split - skipped(tier)) << (first_length_log2 + tier);
  }

  TEMPER_INLINE constexpr int split_of(int page) const {
    const int tier = int{page >= first_reach} + int{page >= 4 * first_reach} + int{page >= 16 * first_reach};
    return (page >> (first_length_log2 + tier)) + skipped(tier);
  }

  TEMPER_INLINE constexpr int first_splits() const { return first_reach >> first_length_log2; }
  // How many more splits lie before a tier than would if all had its length.
  TEMPER_INLINE constexpr int skipped(int tier) const { return first_splits() * ((1 << tier) - 1) / 2; }
};

// Splits merge in order within groups of this many, and then the groups in order. One group merges in one of its
// blocks; more would take that block too long, and get a launch of their own.
constexpr int kGroupSplits = 16;

constexpr int kQueryTile = 16;
constexpr int kMaxRingStages = 6;

// Queries in shared memory, in tiles that are laid out like an f16 slab: [plane of 8 elements][query].
template <int kQueries, int kSize>
struct QueryPlanes {
  uint4 rows[kSize / 8][kQueries];
};

// How a page's slabs come to a stage of a ring in shared memory: as runs of bytes, each copied by one warp.
struct Staging {
  struct Run {
    const std::byte* source;  // In the first slab of the cache.
    int slab_bytes;
    int target;  // In the stage.
    int bytes;
  };

  Run runs[8];
  int run_count;
  int stage_bytes;
  int values_at;      // In the stage.
  bool is_read_once;  // Or by a few blocks at one time. Such pages leave L2 before partial results.
  bool has_gaps;      // Heads are padded, so some bytes of a stage are never written.
};

// Who merges the splits.
enum class Merger {
  Launch,        // merge_splits_kernel(), which follows.
  LastToArrive,  // At a counter.
  LastToStart,  // It awaits the partial results, which are posts (posts.h), and cannot keep their writers from running.
};

// Grid: KV heads times blocks of queries, by splits, by sequences.
struct SplitParams {
  AttentionParams attention;
  Staging staging;
  SplitRule rule;
  int splits;
  // If there are several splits, by [query][split]:
  float* partial_values;
  float2* partial_stats;
  Merger merger;
  unsigned* arrivals;
};

constexpr int kVectorMaxWarps = 8;

// Shared memory: the tiles of queries, a new key and value, the ring.
constexpr int vector_ring_offset(int queries, int key_size) { return (queries + 2) * key_size * 2; }

struct VectorParams {
  SplitParams split;
  int key_warps;  // 4 or 1: the warps that share a tile of queries, and divide each page.
  // If it has heads, each sequence has one row, for which the kernel does this first. Its inputs are f16, in aligned
  // vectors.
  RopeStoreParams rope;
  Patience patience;      // For those.
  bool cache_is_settled;  // Nothing earlier in the plan touches the cache.
};

// The floats that a warp hands on for one query: its values, its statistics, and padding against bank conflicts.
constexpr int vector_result_floats(int value_size) { return value_size + 4; }

// Four warps with 128 fit beside a chain. With 96 there is room for a fifth block, which helps where decoding sets the
// pace.
constexpr __host__ __device__ int vector_registers(DType type, int value_size, int tile_queries) {
  if (value_size * tile_queries > 2048) return 255;
  return value_size * tile_queries > 1024 || type == DType::F16 ? 128 : 96;
}

// A warp decodes the cache once for its tile of queries. The widest tile leaves room for few warps, and pays only where
// there is much to decode.
constexpr int widest_tile(DType type, int value_size) {
  return type != DType::F16 && value_size == 128 ? 32 : kQueryTile;
}

// For tiles of 8, 16 or 32 queries.
template <DType kType>
Kernel<VectorParams> vector_attention_kernel(HeadSizes padded, int tile_queries);

constexpr int kMergeThreads = 256;

struct MergeParams {
  SplitParams split;
  int pieces;  // Of four columns, in a block.
};

// Grid: KV heads times queries, by runs of pieces, by sequences. A block's threads are its pieces, by groups of splits.
Kernel<MergeParams> merge_splits_kernel();

constexpr int kFlashThreads = 384;
constexpr int kFlashQueries = 128;
constexpr int kFlashMaxStages = 4;
constexpr int flash_stage_pages(HeadSizes padded) { return padded.value > 128 ? 1 : 2; }
constexpr int flash_stage_bytes(HeadSizes padded) {
  return flash_stage_pages(padded) * kSlabPositions * (padded.key + padded.value) * 2;
}
// Wider heads than 128 leave no registers for the queries.
constexpr int flash_query_bytes(HeadSizes padded) { return padded.key > 128 ? kFlashQueries * padded.key * 2 : 0; }

// Grid: KV heads times blocks of queries, by 1, by sequences.
Kernel<AttentionParams> wgmma_attention_kernel(HeadSizes padded);

}  // namespace temper::cuda
