#include "backends/cuda/linear/products.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/families.h"
#include "backends/cuda/linear/adapter.h"
#include "backends/cuda/weights/packing.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int64_t kExpansionSlabBytes = 256 << 20;

Activations from_column(Activations matrix, int64_t column) {
  matrix.data = static_cast<std::byte*>(matrix.data) + column * (matrix.is_half ? 2 : 4);
  return matrix;
}

const float* from_column(const float* row, int64_t column) { return row == nullptr ? nullptr : row + column; }

Activations float_workspace(Builder& builder, int64_t tokens, int columns) {
  return {builder.workspace<float>(tokens * round_up(columns, 2)), round_up(columns, 2)};
}

void record_combine(Builder& builder, int tokens, const CombineParams& params) {
  builder.launch(combine_kernel(),
                 {blocks(tokens, std::min(ceil_div(params.columns, kCombineThreads), 256)), kCombineThreads}, params);
}

// The group's biases in the order of its packed rows, with zeros for projections that have none.
const float* packed_bias(Builder& builder, const MatrixGroup& group, WeightLayout layout) {
  std::vector<Weight> key;
  for (const Projection& projection : group.projections) {
    key.push_back(whole_weight(builder, projection.bias ? projection.bias : projection.weight));
  }
  if (std::ranges::none_of(group.projections, [](const Projection& p) { return static_cast<bool>(p.bias); }))
    return nullptr;
  return reinterpret_cast<const float*>(builder.packed(key, layout, [&] {
    std::vector<float> biases(size_t{kTileRows} * group.shape.row_tiles);
    int64_t rows_above = 0;
    for (size_t index = 0; index < key.size(); ++index) {
      const Projection& projection = group.projections[index];
      for (int64_t row = 0; projection.bias && row < projection.weight.rows(); ++row) {
        const size_t packed_row = layout == WeightLayout::InterleavedTiles ? 2 * row + index : rows_above + row;
        std::memcpy(&biases[packed_row], &key[index]->bytes[4 * row], 4);
      }
      rows_above += projection.weight.rows();
    }
    std::shared_ptr<DeviceBuffer> buffer = DeviceBuffer::allocate(builder.shared_gpu(), 4 * std::ssize(biases));
    buffer->write(0, std::as_bytes(std::span(biases)));
    return buffer;
  }));
}

}  // namespace

std::vector<MatrixGroup> matrix_groups(const Linear& linear) {
  std::vector<MatrixGroup> groups;
  for (std::span<const Projection> rest = linear.projections; !rest.empty();) {
    const DType dtype = rest[0].weight.dtype;
    size_t count = 0;
    int64_t rows = 0;
    for (; count < rest.size() && rest[count].weight.dtype == dtype; ++count) rows += rest[count].weight.rows();
    groups.push_back({rest.first(count), dtype, format_kernels(dtype), packed_shape(dtype, rows, linear.x.columns())});
    rest = rest.subspan(count);
  }
  return groups;
}

Products prepare_products(Builder& builder, const Linear& linear) {
  const std::vector<MatrixGroup> groups = matrix_groups(linear);
  const bool interleaved = linear.gated && groups.size() == 1;
  const WeightLayout layout = interleaved ? WeightLayout::InterleavedTiles : WeightLayout::Tiles;
  const auto tokens = static_cast<int>(linear.x.rows());
  const Activations x =
      builder.storage().folded_norm(linear.x) != nullptr ? Activations{} : builder.half_activations(linear.x);
  const Activations out = builder.activations(linear.out);
  const float* residual = builder.address<float>(linear.residual);

  Products products;
  Activations hidden;
  if (linear.rank_gains) {
    const PackedMatrix down = packed_down(builder, linear);
    const int64_t count = int64_t{tokens} * down.rows;
    hidden = {builder.storage().is_posted() ? builder.new_posts<uint16_t>(count) : builder.workspace<uint16_t>(count),
              down.rows, true};
    products.down = {.weights = down, .x = x, .tokens = tokens, .epilogue = {.out = hidden}};
    products.gains = {builder.address<float>(linear.rank_gains), linear.rank_gains.row_stride,
                      static_cast<int>(linear.rank_gains.columns())};
  }

  // An epilogue moves aligned pairs, and either gates or adds.
  const bool all_pairs =
      std::ranges::all_of(groups, [](const MatrixGroup& group) { return group.shape.rows % 2 == 0; });
  const bool direct = linear.gated ? interleaved && residual == nullptr : all_pairs;

  int64_t column = 0;
  const float* gate = nullptr;
  for (const MatrixGroup& group : groups) {
    const int columns = interleaved ? group.shape.rows / 2 : group.shape.rows;
    Epilogue epilogue{.out = from_column(out, column),
                      .bias = packed_bias(builder, group, layout),
                      .residual = direct ? from_column(residual, column) : nullptr,
                      .gated = interleaved};
    if (!direct) epilogue.out = float_workspace(builder, tokens, columns);

    std::vector<Weight> sources;
    for (const Projection& projection : group.projections) sources.push_back(whole_weight(builder, projection.weight));
    products.of_groups.push_back({.weights = packed_matrix(builder, sources, layout),
                                  .x = x,
                                  .tokens = tokens,
                                  .low_rank = low_rank_term(builder, linear, group.projections, layout, hidden),
                                  .epilogue = epilogue});

    const auto* sums = static_cast<const float*>(epilogue.out.data);
    if (linear.gated && !interleaved && gate == nullptr) {
      gate = sums;
      continue;
    }
    if (!direct) {
      products.endings.push_back({.sums = sums,
                                  .gate = gate,
                                  .sums_stride = epilogue.out.row_stride,
                                  .residual = from_column(residual, column),
                                  .out = from_column(out, column),
                                  .columns = columns});
    }
    column += columns;
  }
  return products;
}

float2* partials_for(Builder& builder, const Product& product, const Spans& spans) {
  return builder.workspace<float2>((spans.count + int64_t{1}) * product.tokens * product.weights.row_tiles * kTileRows /
                                   2);
}

void record_endings(Builder& builder, const Products& products) {
  for (const CombineParams& ending : products.endings) record_combine(builder, products.of_groups[0].tokens, ending);
}

void record_in_turn(Builder& builder, const Linear& linear, const ProductRecorder& base, const ProductRecorder& down) {
  const Products products = prepare_products(builder, linear);
  if (products.down) {
    Product product = *products.down;
    const Activations hidden =
        std::exchange(product.epilogue.out, float_workspace(builder, product.tokens, product.weights.rows));
    down(product, format_kernels(DType::F16));
    record_combine(builder, product.tokens,
                   {.sums = static_cast<const float*>(product.epilogue.out.data),
                    .sums_stride = product.epilogue.out.row_stride,
                    .gains = products.gains,
                    .out = hidden,
                    .columns = product.weights.rows});
  }
  const std::vector<MatrixGroup> groups = matrix_groups(linear);
  for (size_t i = 0; i < groups.size(); ++i) base(products.of_groups[i], groups[i].format);
  record_endings(builder, products);
}

void record_expanded(Builder& builder, const Product& product, const FormatKernels& format,
                     const ProductRecorder& record) {
  const FormatKernels& half_format = format_kernels(DType::F16);
  if (&format == &half_format) return record(product, format);

  const PackedMatrix& weights = product.weights;
  const int chunks = weights.column_tiles * format.tile_columns / kChunkColumns;
  const int64_t row_tile_bytes = int64_t{chunks} * half_format.tile_bytes;
  const auto slab_tiles =
      static_cast<int>(std::clamp<int64_t>(kExpansionSlabBytes / row_tile_bytes, 1, weights.row_tiles));
  auto* slab = builder.workspace<std::byte>(slab_tiles * row_tile_bytes);

  for (int first = 0; first < weights.row_tiles; first += slab_tiles) {
    const int row_tiles = std::min(slab_tiles, weights.row_tiles - first);
    const int count = row_tiles * weights.column_tiles;
    builder.launch(format.expand, {blocks(ceil_div(count, kLayoutWarps)), kLayoutWarps * kWarpLanes},
                   ExpandParams{.tiles = weights.tiles + int64_t{first} * weights.column_tiles * format.tile_bytes,
                                .half_tiles = slab,
                                .count = count});
    const int row = first * kTileRows;
    Product part = product;
    part.weights = {slab, std::min(row_tiles * kTileRows, weights.rows - row), weights.columns, row_tiles, chunks};
    part.epilogue.out = from_column(part.epilogue.out, part.epilogue.gated ? row / 2 : row);
    part.epilogue.bias = from_column(part.epilogue.bias, row);
    part.epilogue.residual = from_column(part.epilogue.residual, row);
    if (PackedMatrix& up = part.low_rank.up; up.tiles != nullptr) {
      up = {up.tiles + int64_t{first} * up.column_tiles * half_format.tile_bytes, part.weights.rows, up.columns,
            row_tiles, up.column_tiles};
    }
    record(part, half_format);
  }
}

double expansion_microseconds(const Gpu& gpu, const MatrixGroup& group) {
  if (&group.format == &format_kernels(DType::F16)) return 0;
  return 3 + (group.bytes() + 2.0 * group.shape.rows * group.shape.columns) / (0.7 * gpu.bytes_per_us);
}

void add_linear(Kernels& kernels, const Gpu& gpu) {
  add_stream_family(kernels, gpu);
  if (gpu.hopper) {
    add_wgmma_family(kernels, gpu);
  } else {
    add_tiled_family(kernels, gpu);
  }
}

}  // namespace temper::cuda
