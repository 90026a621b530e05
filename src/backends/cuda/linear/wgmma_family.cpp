// Launches and prices the kernel of wgmma_kernel.cuh.

#include <algorithm>

#include "backends/cuda/linear/products.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kBarrierBytes = 4 * kWgmmaMaxStages * 8;
constexpr int kLeastDecodeRows = 2;  // The norm before a single row is left to the stream kernel.

enum Parameters { kOutputs, kTokens, kExpand, kParts, kInDecodeOrder };

size_t shape_index(const Config& config) {
  const auto* found = std::ranges::find_if(kWgmmaShapes, [&](const WgmmaShape& shape) {
    return shape.row_tiles * kWgmmaConsumerWarps * kTileRows == config[kOutputs] && shape.tokens == config[kTokens] &&
           shape.in_decode_order == (config[kInDecodeOrder] != 0);
  });
  return found - kWgmmaShapes.begin();
}

int64_t output_blocks(const PackedMatrix& weights, int64_t tokens, const Config& config) {
  return ceil_div(weights.rows, config[kOutputs]) * ceil_div(tokens, config[kTokens]);
}

// The copy engine is slow to make up rows that are not there. Tokens past the last are never stored, so any memory that
// follows x may stand in for them.
int64_t mapped_rows(const Activations& x, int tokens, int box_tokens) {
  const auto start = reinterpret_cast<CUdeviceptr>(x.data);
  const CUdeviceptr wanted_end = start + round_up(tokens, box_tokens) * 2 * x.row_stride;
  CUdeviceptr base = start;
  size_t bytes = 0;
  CUdeviceptr end = start;  // x lies in an arena, which is mapped piece by piece as it grows.
  while (end < wanted_end && TEMPER_CUDA_DRIVER(cuMemGetAddressRange)(&base, &bytes, end) == CUDA_SUCCESS) {
    end = base + bytes;
  }
  const int64_t present = static_cast<int64_t>(end - start) / (2 * x.row_stride);
  return std::clamp<int64_t>(present, tokens, round_up(tokens, box_tokens));
}

// Boxes of one chunk by `box_tokens`, swizzled for wgmma. Columns past x's edge arrive as zeros.
CUtensorMap token_map(const Activations& x, int tokens, int columns, int box_tokens) {
  if (columns == 0) return {};
  const cuuint64_t extents[] = {static_cast<cuuint64_t>(columns),
                                static_cast<cuuint64_t>(mapped_rows(x, tokens, box_tokens))};
  const auto row_bytes = static_cast<cuuint64_t>(2 * x.row_stride);
  const cuuint32_t box[] = {kChunkColumns, static_cast<cuuint32_t>(box_tokens)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  check(
      TEMPER_CUDA_DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, x.data, extents, &row_bytes,
                                                 box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a matrix to the copy engine");
  return map;
}

// Parts wait for one another, so there are only as many as can run at once.
Spans spans_of(const Gpu& gpu, const PackedMatrix& weights, int64_t tokens, const Config& config) {
  const WgmmaShape& shape = kWgmmaShapes[shape_index(config)];
  const auto parts =
      std::clamp<int64_t>(gpu.multiprocessors / output_blocks(weights, tokens, config), 1, config[kParts]);
  return (shape.in_decode_order ? decode_spans : prompt_spans)(weights.column_tiles, static_cast<int>(parts));
}

void record_product(Builder& builder, const Config& config, const Product& product, const FormatKernels& format) {
  const Gpu& gpu = builder.gpu();
  const int x_stage_bytes = config[kTokens] * kChunkColumns * 2;
  const int weight_stage_bytes = config[kOutputs] / kTileRows * format.tile_bytes;
  // Both rings reach about as far ahead along K, and x takes what is left.
  const int room = gpu.shared_bytes - kBarrierBytes;
  const int tile_chunks = format.tile_columns / kChunkColumns;
  const int weight_stages = std::clamp(room / (weight_stage_bytes + tile_chunks * x_stage_bytes), 2, kWgmmaMaxStages);
  const int x_stages = std::min((room - weight_stages * weight_stage_bytes) / x_stage_bytes, kWgmmaMaxStages);

  WgmmaParams params{
      .x_map = token_map(product.x, product.tokens, product.weights.columns, config[kTokens]),
      .hidden_map = token_map(product.low_rank.hidden, product.tokens, product.low_rank.ranks, config[kTokens]),
      .product = product,
      .x_stages = x_stages,
      .weight_stages = weight_stages,
      .waits_for_weights = config[kExpand] != 0,
      .spans = spans_of(gpu, product.weights, product.tokens, config)};
  if (params.spans.parts > 1) {
    params.partials = partials_for(builder, product, params.spans);
    params.arrivals = builder.counters(gpu.multiprocessors);
  }
  const int64_t width = std::min<int64_t>(output_blocks(product.weights, product.tokens, config), gpu.multiprocessors);
  builder.launch(format.wgmma[shape_index(config)],
                 {blocks(width, params.spans.parts), kWgmmaThreads,
                  x_stages * x_stage_bytes + weight_stages * weight_stage_bytes + kBarrierBytes},
                 params);
}

bool legal(const Gpu& gpu, const Op& op, const Config& config) {
  if (shape_index(config) == kWgmmaShapes.size()) return false;
  const WgmmaShape& shape = kWgmmaShapes[shape_index(config)];
  const auto& linear = op.as<Linear>();
  const bool expands = config[kExpand] != 0;
  if (op.is_decode() && (!shape.in_decode_order || linear.x.rows() < kLeastDecodeRows)) return false;
  if (!op.is_decode() && shape.in_decode_order && shape.tokens > 32) return false;  // It has a faster twin.
  if (shape.in_decode_order && expands) return false;  // Expanding costs more than so few tokens do.

  const std::vector<MatrixGroup> groups = matrix_groups(linear);
  const auto is_distinct = [&](const MatrixGroup& group) {
    return spans_of(gpu, group.shape, linear.x.rows(), config).parts > config[kParts] / 2;
  };
  if (config[kParts] > 1 && (!shape.takes_parts() || std::ranges::none_of(groups, is_distinct))) return false;
  if (expands)
    return std::ranges::any_of(groups,
                               [](const MatrixGroup& g) { return is_quantized(g.projections[0].weight.dtype); });
  return std::ranges::all_of(groups, [](const MatrixGroup& group) { return group.format.wgmma[0] != nullptr; });
}

double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  // Smaller blocks read more for each product, and have less arithmetic to hide their decoding behind.
  constexpr std::array kEfficiency = {0.85, 0.78, 0.54, 0.37, 0.48};
  const double rate = kEfficiency[shape_index(config)] * gpu.tensor_flops_per_us / gpu.multiprocessors;
  double total = linear.rank_gains ? 10 : 0;
  for (const MatrixGroup& group : matrix_groups(linear)) {
    const Spans spans = spans_of(gpu, group.shape, linear.x.rows(), config);
    const int64_t waves = ceil_div(output_blocks(group.shape, linear.x.rows(), config), gpu.multiprocessors);
    const int tiles = std::min(spans.in_part * spans.tiles, group.shape.column_tiles);
    const double block_us = 1 + 2.0 * config[kOutputs] * config[kTokens] * tiles * group.format.tile_columns / rate;
    total += 4 + std::max(static_cast<double>(waves) * block_us, group.bytes() / (0.85 * gpu.bytes_per_us));
    if (spans.parts > 1)
      total += 2 + 8.0 * spans.count * static_cast<double>(linear.x.rows()) * group.shape.rows / gpu.bytes_per_us;
    if (config[kExpand] != 0) total += expansion_microseconds(gpu, group);
  }
  return total;
}

void record(Builder& builder, const Op& op, const Config& config) {
  const ProductRecorder multiply = std::bind_front(record_product, std::ref(builder), config);
  const auto base = [&](const Product& product, const FormatKernels& format) {
    config[kExpand] != 0 ? record_expanded(builder, product, format, multiply) : multiply(product, format);
  };
  // An adapter's down projection has few rows, and needs the smallest blocks to fill the GPU.
  const Config down = op.is_decode() ? Config{256, 32, 0, kMaxSpans, 1} : Config{128, 64, 0, kMaxSpans};
  record_in_turn(builder, op.as<Linear>(), base, std::bind_front(record_product, std::ref(builder), down));
}

}  // namespace

void add_wgmma_family(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Linear::kName,
               .name = "wgmma",
               .version = 2,
               .parameters = {{"outputs", {256, 128}},
                              {"tokens", {128, 64, 32}},
                              {"expand", {0, 1}},
                              {"parts", {1, 2, 4, kMaxSpans}},
                              {"ordered", {0, 1}}},
               .legal = std::bind_front(legal, std::cref(gpu)),
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
