// Divides a Linear into jobs for the kernel of stream_kernel.cuh, and prices them.

#include <algorithm>

#include "backends/cuda/linear/adapter.h"
#include "backends/cuda/linear/chain.h"
#include "backends/cuda/linear/products.h"
#include "backends/cuda/rows/norm.h"
#include "backends/cuda/weights/packing.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kMaxPromptTokens = 512;  // Beyond this a tiled kernel always wins.
constexpr int kMaxJobsAtOnce = 4;

int64_t row_tile_bytes(const StreamJob& job) { return int64_t{job.product.weights.column_tiles} * job.tile_bytes; }

// The jobs of one Linear, worked out from its shapes and a configuration. Addresses are filled in later.
class StreamLayout {
 public:
  StreamLayout(const Gpu& gpu, const Linear& linear, const Config& config)
      : pass_tokens(static_cast<int>(std::min<int64_t>(config[0], linear.x.rows()))),
        passes(static_cast<int>(ceil_div(linear.x.rows(), pass_tokens))),
        has_down_(padded_rank(linear) > 0) {
    if (has_down_) add(DType::F16, packed_shape(DType::F16, padded_rank(linear), linear.x.columns()), config[1]);
    for (const MatrixGroup& group : matrix_groups(linear)) add(group.dtype, group.shape, config[1]);
    deal_out_blocks(gpu.multiprocessors);
    for (StreamJob& job : jobs) needs = needs.with(lay_out_shared(gpu, job, pass_tokens, padded_rank(linear)));
  }

  int pass_tokens;
  int passes;
  int passes_at_once = 0;  // Zero if the multiprocessors are too few for one.
  Chain::Needs needs;
  std::vector<StreamJob> jobs;  // The down projection, if any, comes first. `blocks` counts those of one pass.

 private:
  void add(DType dtype, const PackedMatrix& shape, int parts) {
    const FormatKernels& format = format_kernels(dtype);
    jobs.push_back({.product = {.weights = shape},
                    .dtype = dtype,
                    .tile_bytes = format.tile_bytes,
                    .tile_columns = format.tile_columns,
                    .spans = decode_spans(shape.column_tiles, parts),
                    .pass_tokens = pass_tokens});
  }

  // Finds the least bytes a share for which one block a multiprocessor covers every matrix.
  void deal_out_blocks(int multiprocessors) {
    const auto deal = [&](int64_t share_bytes) {
      int block_count = 0;
      for (StreamJob& job : jobs) {
        const int row_tiles = job.product.weights.row_tiles;
        const int64_t bytes =
            has_down_ && &job == jobs.data() ? share_bytes * 2 / 3 : share_bytes;  // It must end early.
        job.share_tiles = static_cast<int>(std::clamp<int64_t>(bytes / row_tile_bytes(job), 1, row_tiles));
        job.shares = ceil_div(row_tiles, job.share_tiles);
        block_count += job.blocks = job.shares * job.spans.parts;
      }
      return block_count;
    };
    int64_t too_few = 0;
    int64_t enough = int64_t{1} << 50;
    passes_at_once = std::min(passes, multiprocessors / deal(enough));
    while (enough - too_few > 1) {
      const int64_t middle = (too_few + enough) / 2;
      (deal(middle) * passes_at_once <= multiprocessors ? enough : too_few) = middle;
    }
    deal(enough);
  }

  bool has_down_;
};

bool fits(const Gpu& gpu, const StreamLayout& layout) {
  return layout.passes_at_once > 0 && layout.needs.least_shared_bytes() <= stream_room(gpu);
}

bool legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  if (config[0] > 4 && config[0] / 2 >= linear.x.rows()) return false;  // The same launch as a narrower one.
  if (!op.is_decode() && linear.x.rows() > kMaxPromptTokens) return false;
  // One token a pass is the last resort, for adapters whose hidden values fill shared memory.
  if (config[0] == 1 && (linear.x.rows() == 1 || fits(gpu, StreamLayout(gpu, linear, {4, kMaxSpans})))) return false;
  const StreamLayout layout(gpu, linear, config);
  return fits(gpu, layout) &&
         std::ranges::any_of(layout.jobs, [&](const StreamJob& job) { return job.spans.parts > config[1] / 2; });
}

double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const StreamLayout layout(gpu, op.as<Linear>(), config);
  const int tokens = layout.pass_tokens;
  double bytes = 0;
  double work_us = 0;
  double ends_us = 0;
  for (const StreamJob& job : layout.jobs) {
    const double finishes = static_cast<double>(job.share_tiles) * kTileRows / 2 * tokens / kStreamWorkers;
    work_us = std::max(work_us, multiplying_microseconds(job));
    const double merge_us = job.spans.parts == 1 ? 0 : 1.5 + 0.6 * finishes;
    ends_us = std::max(ends_us, tokens * job.x_stride_bytes / 40e3 + merge_us);
    bytes += static_cast<double>(job.product.weights.row_tiles * row_tile_bytes(job));
  }
  // A short ring stalls between jobs, and a very short one within them too.
  const double ring_bytes = stream_room(gpu) - layout.needs.work_bytes;
  const double rate = std::min(0.9, ring_bytes / (5.0 * layout.needs.stage_bytes)) * gpu.bytes_per_us;
  const double stall_us = std::max(0.0, 3 - ring_bytes * gpu.multiprocessors / gpu.bytes_per_us);
  const double waves = ceil_div(layout.passes, layout.passes_at_once);
  const double rereading_us = bytes * layout.passes_at_once / (1.25 * gpu.bytes_per_us);  // From L2.
  return waves * (2 + std::max({bytes / rate, rereading_us, work_us}) + 0.1 * work_us + ends_us + stall_us);
}

void record(Builder& builder, const Op& op, const Config& config) {
  const auto& linear = op.as<Linear>();
  const Gpu& gpu = builder.gpu();
  StreamLayout layout(gpu, linear, config);
  const Products products = prepare_products(builder, linear);
  auto next = layout.jobs.begin();
  if (products.down) {
    next->gains = products.gains;
    next++->product = *products.down;
  }
  for (const Product& product : products.of_groups) next++->product = product;

  const Norm* norm = builder.storage().folded_norm(linear.x);
  unsigned* arrivals = Chain::counters(builder, gpu.multiprocessors);
  int block_count = 0;
  for (const StreamJob& job : layout.jobs) block_count += job.blocks * layout.passes_at_once;
  for (StreamJob& job : layout.jobs) {
    if (norm != nullptr) job.norm = norm_input(builder, *norm);
    // A few blocks need more each to fill the bus, and a down projection is waited for.
    job.stages_in_flight = job.gains.data != nullptr ? 4 : block_count <= gpu.multiprocessors / 2 ? 2 : 1;
    job.arrivals = std::exchange(arrivals, arrivals + int64_t{job.shares} * layout.passes_at_once);
    if (job.spans.parts > 1) job.partials = partials_for(builder, job.product, job.spans);
  }

  for (int pass = 0; pass < layout.passes; pass += layout.passes_at_once) {
    std::vector<StreamJob> jobs = layout.jobs;
    for (StreamJob& job : jobs) {
      job.first_token = pass * layout.pass_tokens;
      job.blocks *= std::min(layout.passes_at_once, layout.passes - pass);
    }
    for (size_t first = 0; first < jobs.size(); first += kMaxJobsAtOnce)
      Chain::add(builder, std::span(jobs).subspan(first, std::min<size_t>(kMaxJobsAtOnce, jobs.size() - first)),
                 layout.needs);
  }
  record_endings(builder, products);
}

}  // namespace

void add_stream_family(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Linear::kName,
               .name = "stream",
               .version = 4,
               .parameters = {{"tokens", {1, 4, 8, 16, 32}}, {"parts", {1, 2, 4, kMaxSpans}}},
               .legal = std::bind_front(legal, std::cref(gpu)),
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
