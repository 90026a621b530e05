#include "ops/softmax.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/families.h"
#include "backends/cuda/softmax/params.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kPackedThreads = 128;  // In a block whose rows each take a warp or less.
constexpr int kMinSplitLanes = 128;
constexpr int64_t kMaxBlocks = int64_t{1} << 31;
constexpr int kMaxClusterBlocks = 16;
constexpr double kAheadMicroseconds = 1.3;  // How much of the memory's work is asked for before its blocks start.

struct Tiling {
  Tiling(const Op& op, const Config& config)
      : softmax(op.as<Softmax>()),
        lanes(config[0]),
        held(config[1]),
        vectorized(size_bytes(softmax.x.dtype, softmax.x.columns()) % 16 == 0),
        slices(ceil_div<int64_t>(softmax.x.columns(), lanes * held)),
        threads(lanes > kWarpLanes ? lanes : kPackedThreads),
        block_count(ceil_div<int64_t>(softmax.x.rows() * slices * lanes, threads)) {}

  bool is_buildable() const { return (vectorized ? held >= 8 : held == 4 || held == 16) && block_count < kMaxBlocks; }
  // The share of the registers that hold a score.
  double filled() const { return static_cast<double>(softmax.x.columns()) / (slices * lanes * held); }

  const Softmax& softmax;
  int lanes;
  int held;
  bool vectorized;
  int64_t slices;
  int threads;
  int64_t block_count;
};

// Blocks start in order, so a row's blocks all come to run if the GPU has a multiprocessor for each.
bool is_legal_in_one_pass(const Gpu& gpu, const Tiling& tiling) {
  if (!tiling.is_buildable()) return false;
  if (tiling.slices == 1) return tiling.filled() > 0.25 || (tiling.lanes == 1 && tiling.held <= 16);
  return tiling.lanes >= kMinSplitLanes && tiling.slices <= gpu.multiprocessors;
}

// The launch's latency, and then its bytes at a rate that falls with idle registers, with threads that wait at wide
// barriers, and with accesses of less than a cache line.
double estimate(const Gpu& gpu, const Op& op, const Tiling& tiling) {
  const double thread_bytes = size_bytes(tiling.softmax.x.dtype, tiling.held) * tiling.filled();
  const double latency = 2 + (tiling.slices > 1 ? 1 : 0) + tiling.held * std::max(1.0, tiling.threads / 256.0) / 64;
  const double slowdown = 1 + (tiling.slices > 1 ? 32 : 1.5) / thread_bytes +
                          std::max(0, tiling.threads - 256) / 8192.0 + (tiling.lanes < 8 ? 0.05 / tiling.lanes : 0) +
                          (1 - tiling.filled()) / 8;
  const double crowding = tiling.slices == 1 && size_bytes(tiling.softmax.x.dtype, tiling.held) > 64 ? 0.03 : 0;
  return latency + (slowdown + crowding) * op.cost().bytes / gpu.bytes_per_us;
}

SoftmaxParams params_of(Builder& builder, const Softmax& softmax, int lanes, int64_t slices, int64_t slice_width) {
  return {.x = builder.address(softmax.x),
          .mask = builder.address(softmax.mask),
          .out = builder.address(softmax.out),
          .rows = softmax.x.rows(),
          .mask_rows = softmax.mask.rows(),
          .width = softmax.x.columns(),
          .lanes = lanes,
          .slices = static_cast<int>(slices),
          .slice_width = static_cast<int>(slice_width),
          .scale = softmax.scale,
          .mask_dtype = softmax.mask.dtype,
          .log = softmax.log,
          .phase = SoftmaxPhase::Whole};
}

void exchange_through_l2(Builder& builder, SoftmaxParams& params) {
  const int64_t state_words = 2 * params.rows * params.slices;
  unsigned* zeroed = builder.counters(state_words + params.rows);
  params.states = reinterpret_cast<uint64_t*>(zeroed);
  params.departures = zeroed + state_words;
}

SoftmaxParams params_of(Builder& builder, const Tiling& tiling) {
  return params_of(builder, tiling.softmax, tiling.lanes, tiling.slices, int64_t{tiling.lanes} * tiling.held);
}

void launch(Builder& builder, const Tiling& tiling, const SoftmaxParams& params) {
  builder.launch(softmax_register_kernel(tiling.softmax.x.dtype, tiling.held, tiling.vectorized),
                 {.blocks = blocks(tiling.block_count), .threads = tiling.threads, .keeps_l1 = true}, params);
}

void record_one_pass(Builder& builder, const Op& op, const Config& config) {
  const Tiling tiling(op, config);
  SoftmaxParams params = params_of(builder, tiling);
  if (tiling.slices > 1) exchange_through_l2(builder, params);
  launch(builder, tiling, params);
}

void record_two_pass(Builder& builder, const Op& op, const Config& config) {
  const Tiling tiling(op, config);
  SoftmaxParams params = params_of(builder, tiling);
  params.states = builder.workspace<uint64_t>(tiling.block_count);
  for (const auto phase : {SoftmaxPhase::Measure, SoftmaxPhase::Write}) {
    params.phase = phase;
    launch(builder, tiling, params);
  }
}

// Equal slices of about `kilobytes` at most, in which each warp has a whole number of cache lines.
struct Staging {
  Staging(const Op& op, const Config& config)
      : softmax(op.as<Softmax>()),
        warps(config[1]),
        clustered(config[2] != 0),
        row_bytes(size_bytes(softmax.x.dtype, softmax.x.columns())),
        slice_bytes(round_up(ceil_div(row_bytes, ceil_div(row_bytes, config[0] << 10)), 128 * warps)),
        slices(ceil_div(row_bytes, slice_bytes)) {}

  bool is_legal(const Gpu& gpu, int kilobytes) const {
    const bool fits = slice_bytes + kStaticSharedBytes <= gpu.shared_bytes && softmax.x.rows() * slices < kMaxBlocks;
    const bool runs_together =
        clustered ? gpu.hopper && slices > 1 && slices <= kMaxClusterBlocks : slices <= gpu.multiprocessors;
    return row_bytes % 16 == 0 && fits && runs_together && 2 * slice_bytes > kilobytes << 10;
  }

  const Softmax& softmax;
  int warps;
  bool clustered;
  int64_t row_bytes;
  int64_t slice_bytes;
  int64_t slices;
};

// Each block pays once for its barriers and for the trade of sums, and 16-bit scores need many warps to keep up. A
// cluster trades faster, but waits for room on all of its multiprocessors at once.
double estimate(const Gpu& gpu, const Op& op, const Staging& staging) {
  const double kilobytes = staging.slice_bytes / 1024.0;
  const int64_t resident_warps = gpu.shared_bytes / (staging.slice_bytes + 2 * kStaticSharedBytes) * staging.warps;
  const int64_t wanted_warps = staging.softmax.x.dtype == DType::F32 ? 16 : 32;
  const double trade = staging.slices == 1 ? 0 : (staging.clustered ? 3 : 1.5);
  const double latency = 2.3 + (staging.slices > 1 ? 1 : 0) + kilobytes * (0.015 + 0.1 / staging.warps);
  const double slowdown =
      1.04 + (0.08 * staging.warps + trade) / kilobytes + std::max<int64_t>(0, wanted_warps - resident_warps) / 200.0;
  return latency + slowdown * op.cost().bytes / gpu.bytes_per_us;
}

void record_staged(Builder& builder, const Op& op, const Config& config) {
  const Staging staging(op, config);
  const DType dtype = staging.softmax.x.dtype;
  SoftmaxParams params = params_of(builder, staging.softmax, staging.warps * kWarpLanes, staging.slices,
                                   staging.slice_bytes / size_bytes(dtype, 1));
  if (staging.slices > 1 && !staging.clustered) exchange_through_l2(builder, params);
  params.rows_ahead = static_cast<int>(kAheadMicroseconds * builder.gpu().bytes_per_us / staging.row_bytes);
  builder.launch(softmax_staged_kernel(dtype),
                 {.blocks = blocks(params.rows * params.slices),
                  .threads = params.lanes,
                  .shared_bytes = static_cast<int>(staging.slice_bytes),
                  .cluster_blocks = staging.clustered ? params.slices : 1},
                 params);
}

}  // namespace

void add_softmax(Kernels& kernels, const Gpu& gpu) {
  kernels.add(
      {.op = Softmax::kName,
       .name = "one_pass",
       .version = 3,
       .parameters = {{"lanes", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}}, {"held", {4, 8, 16, 32}}},
       .legal = [&gpu](const Op& op, const Config& config) { return is_legal_in_one_pass(gpu, {op, config}); },
       .estimate = [&gpu](const Op& op, const Config& config) { return estimate(gpu, op, Tiling(op, config)); }},
      record_one_pass);
  kernels.add(
      {.op = Softmax::kName,
       .name = "staged",
       .parameters = {{"kilobytes", {16, 32, 54, 72}}, {"warps", {4, 8, kSoftmaxStagedMaxWarps}}, {"cluster", {0, 1}}},
       .legal = [&gpu](const Op& op, const Config& config) { return Staging(op, config).is_legal(gpu, config[0]); },
       .estimate = [&gpu](const Op& op, const Config& config) { return estimate(gpu, op, Staging(op, config)); }},
      record_staged);
  kernels.add(
      {.op = Softmax::kName,
       .name = "two_pass",
       .version = 2,
       .parameters = {{"lanes", {256, 1024}}, {"held", {16}}},
       .legal =
           [](const Op& op, const Config& config) {
             const Tiling tiling(op, config);
             return tiling.is_buildable() && tiling.slices > 1;
           },
       .estimate = [&gpu](const Op& op, const Config& config) { return 1.5 * estimate(gpu, op, Tiling(op, config)); }},
      record_two_pass);
}

}  // namespace temper::cuda
