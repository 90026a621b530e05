#pragma once

// What the host and the kernels agree on. It compiles as C++ and as Metal.

#include "quant/portable.h"

// The function constants. A pipeline is compiled for each set of values, so a branch or a loop bound on one is free.
// Each kernel says which it reads.
#ifdef __METAL_VERSION__
constant int kFormat [[function_constant(0)]];
constant int kSecondFormat [[function_constant(1)]];
constant int kInputFormat [[function_constant(2)]];
constant int kOutputFormat [[function_constant(3)]];
constant int kMode [[function_constant(4)]];
constant int kGated [[function_constant(5)]];
constant int kRagged [[function_constant(6)]];
constant int kLanes [[function_constant(7)]];
constant int kSimdgroups [[function_constant(8)]];
constant int kTokens [[function_constant(9)]];
constant int kOutputs [[function_constant(10)]];
constant int kQueries [[function_constant(11)]];
constant int kKeys [[function_constant(12)]];
constant int kKeyDim [[function_constant(13)]];
constant int kValueDim [[function_constant(14)]];
constant int kLowRank [[function_constant(15)]];
constant int kUpFormat [[function_constant(16)]];
constant int kSecondUpFormat [[function_constant(17)]];
constant int kRouted [[function_constant(18)]];
constant int kSharing [[function_constant(19)]];
#endif

namespace temper {
namespace shader {

#ifndef __METAL_VERSION__
// The function constants, in the order of their indices.
struct Constants {
  int32_t format = 0;  // Formats are DType values.
  int32_t second_format = 0;
  int32_t input_format = 0;
  int32_t output_format = 0;
  int32_t mode = 0;
  int32_t gated = 0;
  int32_t ragged = 0;  // Rows do not end on a whole load.
  int32_t lanes = 0;   // Threads in a team.
  int32_t simdgroups = 0;
  int32_t tokens = 0;
  int32_t outputs = 0;
  int32_t queries = 0;
  int32_t keys = 0;
  int32_t key_dim = 0;
  int32_t value_dim = 0;
  int32_t low_rank = 0;
  int32_t up_format = 0;
  int32_t second_up_format = 0;
  int32_t routed = 0;
  int32_t sharing = 0;  // Neighbouring picks that have the same row of x.
};
#endif

TEMPER_CONSTANT constexpr int kSimdWidth = 32;
TEMPER_CONSTANT constexpr int kFormatF32 = 0;
TEMPER_CONSTANT constexpr int kFormatF16 = 1;
TEMPER_CONSTANT constexpr int kFormatBF16 = 30;

// A threadgroup has this many threads, or one team if that is larger. Teams exchange sums through the bytes.
TEMPER_CONSTANT constexpr int kThreadgroupThreads = 128;
TEMPER_CONSTANT constexpr int kTeamBytes = 32 * 16;

// Tiles in threadgroup memory are f16, except for formats whose range or precision that would lose.
TEMPER_INLINE int staged_bytes(int format) { return format == kFormatF32 || format == kFormatBF16 ? 4 : 2; }
// Added to a tile's rows, so that a column does not lie in one bank.
TEMPER_CONSTANT constexpr int kTilePadding = 4;

// An AxisMap.
struct Axes {
  int64_t rank;
  int64_t extents[4];
  int64_t strides[4];
};

struct GatherArguments {
  int64_t row_bytes;
  int32_t width;
};

struct ScatterArguments {
  int32_t width;
};

struct GateArguments {
  int64_t rows;
  int32_t inputs;
  int32_t width;
};

struct NormArguments {
  int64_t rows;
  int64_t x_stride;
  int32_t width;
  int32_t has_bias;
  float epsilon;
};
enum NormMode { kNormRms, kNormLayer };

struct SoftmaxArguments {
  int64_t rows;
  int64_t mask_rows;  // 0 without a mask.
  int64_t width;
  int64_t part_width;  // A multiple of 4.
  int32_t parts;
  int32_t logarithm;
  float scale;
};
enum SoftmaxMode { kSoftmaxWhole, kSoftmaxMeasure, kSoftmaxFinish };

struct ReduceArguments {
  Axes kept;
  Axes reduced;
  int64_t results;
  int64_t length;
  int64_t part_length;  // A multiple of 4.
  int32_t parts;
};
enum ReduceMode { kReduceSum, kReduceMean, kReduceMin, kReduceMax, kReduceArgMin, kReduceArgMax };

// Entry 1 of each array is for a gated product's second side.
struct ProductArguments {
  Axes x_batch;  // In bytes.
  Axes weight_batch;
  int64_t row_bytes[2];
  int64_t x_row_bytes;
  int64_t out_stride;
  int64_t out_batch_stride;
  int64_t gain_stride;  // 0 without gains.
  int32_t tokens;
  int32_t outputs;
  int32_t inputs;
  int32_t ranks[2];
  int32_t has_bias[2];
  int32_t has_residual;
};
enum ProductMode { kProductVector, kProductBatch, kProductMatrix };
TEMPER_CONSTANT constexpr int kTileDepth = 32;  // Inputs that the matrix kernel takes a step.

// A run of the picks, sorted by expert. The runs of a product follow the sorted list in one array.
struct ExpertRun {
  int32_t expert;
  int32_t first;
  int32_t count;  // 0 for a run that is not needed.
};

struct GroupPicksArguments {
  int32_t picks;
  int32_t experts;
  int32_t runs;
};

struct SumPicksArguments {
  int32_t used;
  int32_t outputs;
  int32_t has_residual;
};

struct RouteArguments {
  int32_t experts;
  int32_t used;
  int32_t sigmoid;
  int32_t has_bias;
  int32_t groups;
  int32_t used_groups;
  int32_t best_two;
  int32_t normalize;
  float scale;
};

TEMPER_CONSTANT constexpr int kPagePositions = 64;

// Entries 0, 1 and 2 of each array are for queries, keys and values.
struct RopeStoreArguments {
  int64_t strides[3];
  int32_t has_gain[3];
  int32_t heads;
  int32_t kv_heads;
  int32_t head_size;  // From one query head to the next.
  int32_t pairs;
  int32_t adjacent;
  float magnitude;
  float epsilon;
};

// Copies the last `count` elements of each head.
struct CopyEndsArguments {
  int32_t x_head;
  int32_t out_head;
  int32_t count;
};

// A latent cache's values are the start of its keys.
enum CacheMode { kCacheSeparate, kCacheLatent };

// A SequenceSpan.
struct Sequence {
  int32_t first_row;
  int32_t row_count;
  int32_t kv_length;
  int32_t first_page;
};

struct AttentionArguments {
  int64_t mask_stride;  // Zero without a mask.
  int64_t gate_stride;  // Zero without gates.
  int32_t heads;
  int32_t kv_heads;
  int32_t window;
  int32_t splits;
  int32_t has_sinks;
  float scale;
  float softcap;
  int32_t padding;
};

// Vector attention cuts the keys at fixed positions: closely at first, so that a short context still fills the GPU,
// and then more widely, so that a long one leaves few partial results.
TEMPER_CONSTANT constexpr int kShortSplit = 256;
TEMPER_CONSTANT constexpr int kShortSplits = 16;
TEMPER_CONSTANT constexpr int kLongSplit = 1024;

TEMPER_INLINE int split_start(int split) {
  return split < kShortSplits ? split * kShortSplit : kShortSplits * kShortSplit + (split - kShortSplits) * kLongSplit;
}

TEMPER_INLINE int split_of(int position) {
  const int beyond = position - kShortSplits * kShortSplit;
  return beyond < 0 ? position / kShortSplit : kShortSplits + beyond / kLongSplit;
}

// A split's result for one query: its weighted sum of values, then its largest score and its sum of weights.
TEMPER_INLINE int partial_floats(int value_dim) { return value_dim + 4; }

// Tiled attention holds at most 256 columns of the result in registers. Wider values go to several threadgroups.
TEMPER_INLINE int value_slices(int value_dim) { return (value_dim + 255) / 256; }

// A StateSpan.
struct StateRows {
  int32_t first_row;
  int32_t row_count;
  int32_t position;
  int32_t stored;
  int32_t settled;
  int32_t from;
  int32_t to;
};

struct DeltaArguments {
  int64_t slot_floats;
  int32_t log_start;  // Within a slot.
  int32_t history_start;
  int32_t key_heads;
  int32_t value_heads;
  int32_t grouped;
  int32_t channels;
  int32_t columns;
  int32_t sequences;
  int32_t logged;
  float length_epsilon;
  float epsilon;
};
TEMPER_CONSTANT constexpr int kDeltaTaps = 4;
TEMPER_CONSTANT constexpr int kDeltaLogRows = 16;
TEMPER_CONSTANT constexpr int kDeltaHistoryRows = kDeltaLogRows + kDeltaTaps;

struct SampleArguments {
  int32_t vocabulary;
  int32_t top_capacity;  // Of a row of top tokens.
};
TEMPER_CONSTANT constexpr int kSampleBytes = kTeamBytes + 256 * 8 + 16;

struct ProbeArguments {
  int32_t steps;
};
TEMPER_CONSTANT constexpr int kProbeChains = 8;

}  // namespace shader
}  // namespace temper
