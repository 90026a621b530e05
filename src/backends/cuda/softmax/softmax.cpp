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

struct Tiling {
  Tiling(const Op& op, const Config& config)
      : softmax(op.as<Softmax>()),
        lanes(config[0]),
        held(config[1]),
        vectorized(size_bytes(softmax.x.dtype, softmax.x.columns()) % 16 == 0),
        slices(ceil_div<int64_t>(softmax.x.columns(), lanes * held)),
        threads(lanes > kWarpLanes ? lanes : kPackedThreads),
        block_count(ceil_div<int64_t>(softmax.x.rows() * slices * lanes, threads)) {}

  bool is_buildable() const { return (vectorized || held == 16) && block_count < int64_t{1} << 31; }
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
  const double slowdown = 1 + (tiling.slices > 1 ? 8 : 2) / thread_bytes + std::max(0, tiling.threads - 256) / 8192.0 +
                          (tiling.lanes < 8 ? 0.2 / tiling.lanes : 0) + (1 - tiling.filled()) / 8;
  const double spills = tiling.slices == 1 && size_bytes(tiling.softmax.x.dtype, tiling.held) > 64 ? 0.15 : 0;
  return latency + (slowdown + spills) * op.cost().bytes / gpu.bytes_per_us;
}

void launch_phase(Builder& builder, const Tiling& tiling, SoftmaxPhase phase, uint64_t* states, unsigned* departures) {
  const Softmax& softmax = tiling.softmax;
  builder.launch(softmax_kernel(softmax.x.dtype, tiling.held, tiling.vectorized),
                 {blocks(tiling.block_count), tiling.threads},
                 SoftmaxParams{.x = builder.address(softmax.x),
                               .mask = builder.address(softmax.mask),
                               .out = builder.address(softmax.out),
                               .states = states,
                               .departures = departures,
                               .rows = softmax.x.rows(),
                               .mask_rows = softmax.mask.rows(),
                               .width = softmax.x.columns(),
                               .lanes = tiling.lanes,
                               .slices = static_cast<int>(tiling.slices),
                               .scale = softmax.scale,
                               .mask_dtype = softmax.mask.dtype,
                               .log = softmax.log,
                               .phase = phase});
}

void record_one_pass(Builder& builder, const Op& op, const Config& config) {
  const Tiling tiling(op, config);
  if (tiling.slices == 1) return launch_phase(builder, tiling, SoftmaxPhase::Whole, nullptr, nullptr);
  const int64_t state_words = 2 * tiling.block_count;
  unsigned* zeroed = builder.counters(state_words + tiling.softmax.x.rows());
  launch_phase(builder, tiling, SoftmaxPhase::Whole, reinterpret_cast<uint64_t*>(zeroed), zeroed + state_words);
}

void record_two_pass(Builder& builder, const Op& op, const Config& config) {
  const Tiling tiling(op, config);
  auto* states = builder.workspace<uint64_t>(tiling.block_count);
  for (const auto phase : {SoftmaxPhase::Measure, SoftmaxPhase::Write})
    launch_phase(builder, tiling, phase, states, nullptr);
}

}  // namespace

void add_softmax(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Softmax::kName,
               .name = "one_pass",
               .parameters = {{"lanes", {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}}, {"held", {8, 16, 32}}},
               .legal = [&gpu](const Op& op, const Config& config) { return is_legal_in_one_pass(gpu, {op, config}); },
               .estimate = [&gpu](const Op& op, const Config& config) { return estimate(gpu, op, {op, config}); }},
              record_one_pass);
  kernels.add(
      {.op = Softmax::kName,
       .name = "two_pass",
       .parameters = {{"lanes", {256, 1024}}, {"held", {16}}},
       .legal =
           [](const Op& op, const Config& config) {
             const Tiling tiling(op, config);
             return tiling.is_buildable() && tiling.slices > 1;
           },
       .estimate = [&gpu](const Op& op, const Config& config) { return 1.5 * estimate(gpu, op, {op, config}); }},
      record_two_pass);
}

}  // namespace temper::cuda
