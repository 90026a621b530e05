// Launches and prices the kernel of stream_kernel.cuh.

#include <algorithm>
#include <bit>

#include "backends/cuda/linear/adapter.h"
#include "backends/cuda/linear/products.h"
#include "backends/cuda/linear/stream_params.h"
#include "backends/cuda/rows/norm.h"
#include "backends/cuda/weights/packing.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kMaxPromptTokens = 512;  // Beyond this a tiled kernel always wins.
constexpr double kLookaheadMicroseconds = 3;
constexpr int kBatchSumsBytes = 16 << 10;

int power_of_two_from(int value) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(value))); }

int64_t row_tile_bytes(const StreamSegment& s) { return int64_t{s.product.weights.column_tiles} * s.tile_bytes; }

// The launches of one Linear, worked out from its shapes and a configuration. Addresses are filled in later.
class StreamLayout {
 public:
  StreamLayout(const Gpu& gpu, const Linear& linear, const Config& config)
      : tokens_(static_cast<int>(linear.x.rows())),
        pass_tokens_(std::min(config[0], tokens_)),
        passes_(ceil_div(tokens_, pass_tokens_)),
        has_down_(padded_rank(linear) > 0) {
    if (has_down_) add(DType::F16, packed_shape(DType::F16, padded_rank(linear), linear.x.columns()), config[1], false);
    for (const MatrixGroup& group : matrix_groups(linear)) {
      add(group.dtype, group.shape, config[1],
          std::ranges::any_of(group.projections, [](const Projection& p) { return p.low_rank.has_value(); }));
    }
    deal_out_blocks(gpu.multiprocessors);
    for (size_t i = 0; i < segments.size(); ++i)
      lay_out_shared(segments[i], adapted_[i], config[2], gpu.shared_bytes - kStaticSharedBytes);
  }

  int pass_tokens() const { return pass_tokens_; }
  int passes() const { return passes_; }
  int blocks_of(const StreamSegment& s) const { return s.shares * s.parts * passes_; }
  int64_t shared_bytes(const StreamSegment& s) const { return s.x_offset + int64_t{pass_tokens_} * s.x_stride_bytes; }

  std::vector<StreamSegment> segments;  // The down projection, if any, comes first.

 private:
  void add(DType dtype, const PackedMatrix& shape, int parts, bool adapted) {
    const FormatKernels& format = format_kernels(dtype);
    const int strands = std::min(kMaxStrands, power_of_two_from(shape.column_tiles));
    segments.push_back({.product = {.weights = shape},
                        .dtype = dtype,
                        .tile_bytes = format.tile_bytes,
                        .tile_columns = format.tile_columns,
                        .strands = strands,
                        .parts = std::min(parts, strands)});
    adapted_.push_back(adapted);
  }

  // Finds the least bytes a share for which one block a multiprocessor covers every matrix.
  void deal_out_blocks(int multiprocessors) {
    const auto deal = [&](int64_t share_bytes) {
      int block_count = 0;
      for (StreamSegment& s : segments) {
        const int64_t bytes =
            has_down_ && &s == segments.data() ? share_bytes * 2 / 3 : share_bytes;  // It must end early.
        s.share_tiles =
            static_cast<int>(std::clamp<int64_t>(bytes / row_tile_bytes(s), 1, s.product.weights.row_tiles));
        s.shares = ceil_div(s.product.weights.row_tiles, s.share_tiles);
        block_count += blocks_of(s);
      }
      return block_count;
    };
    int64_t too_few = 0;
    int64_t enough = int64_t{1} << 40;
    while (enough - too_few > 1) {
      const int64_t middle = (too_few + enough) / 2;
      (deal(middle) <= multiprocessors ? enough : too_few) = middle;
    }
    deal(enough);
  }

  // Takes as many of `stages` as fit, which may be none.
  void lay_out_shared(StreamSegment& s, bool adapted, int stages, int room) const {
    const int strands = s.strands / s.parts;
    const int tile_sums_bytes = pass_tokens_ * (strands + static_cast<int>(adapted)) * kTileRows * 4;
    const auto affordable = static_cast<int>(std::bit_floor(static_cast<unsigned>(kBatchSumsBytes / tile_sums_bytes)));
    s.batch_tiles = std::clamp(std::min(power_of_two_from(s.share_tiles), affordable), kStreamWarps / strands, 64);
    const int sums_bytes = s.batch_tiles * tile_sums_bytes + pass_tokens_ * 32;
    s.x_stride_bytes =
        2 * ceil_div(s.product.weights.column_tiles, s.parts) * s.tile_columns + 16;  // Staggers the banks.

    const int64_t ring_room = room - kStreamRingsOffset - sums_bytes - int64_t{pass_tokens_} * s.x_stride_bytes;
    const int warp_tiles =
        ceil_div(s.share_tiles * strands, kStreamWarps) * ceil_div(s.product.weights.column_tiles, s.strands);
    s.stages = static_cast<int>(
        std::clamp<int64_t>(ring_room / (kStreamWarps * s.tile_bytes), 0, std::min(stages, warp_tiles)));
    s.sums_offset = kStreamRingsOffset + kStreamWarps * s.stages * s.tile_bytes;
    s.x_offset = s.sums_offset + sums_bytes;
  }

  int tokens_;
  int pass_tokens_;
  int passes_;
  bool has_down_;
  std::vector<bool> adapted_;
};

bool legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  if (config[0] > 4 && config[0] / 2 >= linear.x.rows()) return false;  // The same launch as a narrower one.
  if (!op.is_decode() && linear.x.rows() > kMaxPromptTokens) return false;
  const StreamLayout layout(gpu, linear, config);
  return std::ranges::min(layout.segments, {}, &StreamSegment::stages).stages > 0 &&
         std::ranges::max(layout.segments, {}, &StreamSegment::stages).stages == config[2] &&
         std::ranges::max(layout.segments, {}, &StreamSegment::parts).parts == config[1];
}

double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const StreamLayout layout(gpu, op.as<Linear>(), config);
  double bytes = 0;
  double block_count = 0;
  double work_us = 0;
  double ends_us = 0;
  for (const StreamSegment& s : layout.segments) {
    const int strands = s.strands / s.parts;
    const int warp_tiles =
        ceil_div(s.share_tiles * strands, kStreamWarps) * ceil_div(s.product.weights.column_tiles, s.strands);
    // A warp's time for one tile is a quarter of a scheduler's, plus a wait for memory if it has no second stage.
    const int tokens = layout.pass_tokens();
    const double step_us = (is_float(s.dtype) ? 0.005 : 0.03) + 0.028 * power_of_two_from(ceil_div(tokens, 8));
    const double tile_us = s.tile_columns / 16.0 * step_us + (s.stages == 1 && warp_tiles > 1 ? 0.5 : 0);
    const double finishes = static_cast<double>(s.share_tiles) * kTileRows / 2 * tokens / kStreamThreads;
    work_us = std::max(work_us, warp_tiles * tile_us + 0.3 * ceil_div(s.share_tiles, s.batch_tiles) + 0.4 * finishes);
    const double merge_us = s.parts == 1 ? 0 : 2 + finishes * (0.3 + 0.1 * s.parts);
    ends_us = std::max(ends_us, tokens * s.x_stride_bytes / 40e3 + merge_us + 0.5 * s.stages);
    bytes += static_cast<double>(s.product.weights.row_tiles * row_tile_bytes(s));
    block_count += layout.blocks_of(s);
  }
  const double waves = std::max(1.0, block_count / gpu.multiprocessors);
  return 3 + std::max(bytes / (0.9 * gpu.bytes_per_us), waves * work_us) + 0.1 * work_us + waves * ends_us;
}

// What keeps memory busy while one launch ends and the next gets going: a few microseconds' worth.
Lookahead lookahead_of(const Gpu& gpu, std::span<const StreamSegment> segments) {
  Lookahead lookahead{};
  const auto block_bytes = static_cast<int64_t>(kLookaheadMicroseconds * gpu.bytes_per_us / gpu.multiprocessors);
  for (size_t i = 0; i < segments.size(); ++i) {
    const StreamSegment& s = segments[i];
    const int64_t share_bytes = s.share_tiles * row_tile_bytes(s);
    lookahead.segments[i] = {
        .start = s.product.weights.tiles,
        .bytes = s.product.weights.row_tiles * row_tile_bytes(s),
        .share_bytes = share_bytes,
        .wanted_bytes = static_cast<int>(round_up(std::min(share_bytes, block_bytes * s.parts), 16 * kStreamWarps)),
        .count = s.shares};
  }
  return lookahead;
}

void record_launch(Builder& builder, const StreamLayout& layout, std::span<const StreamSegment> segments,
                   StreamParams params) {
  int block_count = 0;
  // Two blocks of a launch must not share a multiprocessor while another has none, and an early launch would let them.
  int64_t shared_bytes = builder.gpu().shared_bytes / 2 + 1024;
  int arrivals = 1;
  for (const StreamSegment& s : segments) arrivals += s.shares * layout.passes();
  unsigned* counter = builder.counters(arrivals);
  params.hidden_counter = counter++;

  for (size_t i = 0; i < segments.size(); ++i) {
    StreamSegment& s = params.segments[i] = segments[i];
    s.end_block = block_count += layout.blocks_of(s);
    const int meetings = s.shares * layout.passes();
    s.arrivals = std::exchange(counter, counter + meetings);
    if (s.parts > 1)
      s.partials = builder.workspace<float2>((s.parts + int64_t{1}) * s.product.tokens * s.product.weights.row_tiles *
                                             kTileRows / 2);
    if (s.gains.data != nullptr) params.hidden_writers = meetings;
    if (s.product.low_rank.up.columns > 0) params.hidden_readers += meetings;
    shared_bytes = std::max(shared_bytes, layout.shared_bytes(s));
  }
  if (params.hidden_readers == 0) params.hidden_writers = 0;

  if (builder.lookahead()) *builder.lookahead() = lookahead_of(builder.gpu(), segments);
  builder.lookahead() = std::make_shared<Lookahead>();
  const int tokens = params.pass_tokens;
  const Kernel<StreamParams> kernel = tokens <= 8    ? stream_kernel<1>()
                                      : tokens <= 16 ? stream_kernel<2>()
                                                     : stream_kernel<4>();
  const Grid grid{blocks(block_count), kStreamThreads, static_cast<int>(shared_bytes)};
  builder.enqueue([kernel, grid, params, lookahead = builder.lookahead()](const Gpu& gpu) mutable {
    params.lookahead = *lookahead;
    launch(gpu, kernel, grid, params, Start::Early);
  });
}

void record(Builder& builder, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  StreamLayout layout(builder.gpu(), linear, config);
  const Products products = prepare_products(builder, linear);
  auto segment = layout.segments.begin();
  if (products.down) {
    segment->gains = products.gains;
    segment++->product = *products.down;
  }
  for (const Product& product : products.of_groups) segment++->product = product;

  StreamParams params{.pass_tokens = layout.pass_tokens()};
  if (const Norm* norm = builder.storage().folded_norm(linear.x)) params.norm = norm_input(builder, *norm);
  for (std::span<const StreamSegment> rest = layout.segments; !rest.empty();) {
    const size_t count = std::min<size_t>(rest.size(), kMaxSegments);
    record_launch(builder, layout, rest.first(count), params);
    rest = rest.subspan(count);
  }
  record_endings(builder, products);
}

}  // namespace

void add_stream_family(Kernels& kernels, const Gpu& gpu) {
  kernels.add(
      {.op = Linear::kName,
       .name = "stream",
       .parameters = {{"tokens", {4, 8, 16, 32}}, {"parts", {1, 2, 4, 8}}, {"stages", {1, 2, 3, kMaxStreamStages}}},
       .legal = std::bind_front(legal, std::cref(gpu)),
       .estimate = std::bind_front(estimate, std::cref(gpu))},
      record);
}

}  // namespace temper::cuda
