#include "ops/reduce.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/families.h"
#include "backends/cuda/reduce/params.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kResidentBlocks = 6;  // On one multiprocessor, roughly.

struct Tiling {
  Tiling(const Op& op, const Config& config)
      : reduce(op.as<Reduce>()), layout(reduce.layout()), lanes(config[0]), splits(config[1]) {
    const int64_t vector = 16 / size_bytes(reduce.x.dtype, 1);
    const AxisMap& innermost = layout.is_contiguous() ? layout.reduced : layout.kept;
    run = innermost.rank > 0 && innermost.extents[0] % vector == 0 ? vector : 1;
    tile_results = layout.is_contiguous() ? kReduceThreads / lanes : lanes * run;
    step = layout.is_contiguous() ? lanes * run : kReduceThreads / lanes;
    tiles = ceil_div(layout.kept.count(), tile_results);
    split_length = round_up(ceil_div(layout.reduced.count(), splits), step);
  }

  int64_t loads() const { return split_length / step; }  // Of one thread.

  const Reduce& reduce;
  ReduceLayout layout;
  int lanes;
  int splits;
  int64_t run;           // Elements in one load.
  int64_t tile_results;  // Of one block.
  int64_t step;          // Elements of one result that its threads take at once.
  int64_t tiles;
  int64_t split_length;
};

// Leaves out tiles that are mostly empty, and splits where the GPU is full without them.
bool legal(const Gpu& gpu, const Tiling& tiling) {
  const bool contiguous = tiling.layout.is_contiguous();
  const int64_t across = contiguous ? tiling.layout.reduced.count() : tiling.layout.kept.count();
  if (tiling.lanes > 1 && tiling.lanes * tiling.run >= 4 * across) return false;
  if (tiling.lanes < 8 && tiling.lanes * tiling.run * 64 < across) return false;
  if (tiling.splits == 1) return tiling.tiles < int64_t{1} << 31;
  return tiling.loads() >= 2 && tiling.tiles * tiling.splits <= 64 * gpu.multiprocessors &&
         (!contiguous || tiling.lanes >= kWarpLanes);
}

// Either memory is the limit, or the round trips that each wave of blocks makes to it one after another.
double estimate(const Gpu& gpu, const Op& op, const Tiling& tiling) {
  constexpr double kTripMicroseconds = 0.7;
  const double waves = static_cast<double>(tiling.tiles) * tiling.splits / (kResidentBlocks * gpu.multiprocessors);
  const int64_t trips = ceil_div(tiling.loads(), reduce_loads_in_flight(tiling.run));
  const double partials_each = 1.0 * tiling.splits * (tiling.layout.is_contiguous() ? tiling.run : 1) / tiling.step;
  const double block_time = (trips + 0.5 + (tiling.splits > 1 ? 1.5 + partials_each / 4 : 0)) * kTripMicroseconds;
  const double access_bytes = size_bytes(tiling.reduce.x.dtype, tiling.lanes * tiling.run);
  const double combining = (tiling.splits > 1 ? 6.0 : 0.16) / tiling.loads();
  // Blocks that share a cache line each fetch it.
  const double sharing = !tiling.layout.is_contiguous() && tiling.tiles > 1 ? 1500 / (access_bytes * access_bytes) : 0;
  const double moving = op.cost().bytes / gpu.bytes_per_us * (1 + 4 / access_bytes + sharing) * (1 + combining);
  return 2 + std::max(moving, std::max(waves, 1.0) * block_time) + block_time / 4;
}

void record(Builder& builder, const Op& op, const Config& config) {
  const Tiling tiling(op, config);
  const Reduce& reduce = tiling.reduce;
  const int64_t results = tiling.layout.kept.count();
  const int64_t length = tiling.layout.reduced.count();
  const bool is_split = tiling.splits > 1;
  float factor = reduce.kind == ReduceKind::Min || reduce.kind == ReduceKind::ArgMin ? -1 : 1;
  if (reduce.kind == ReduceKind::Mean) factor = static_cast<float>(1.0 / length);
  builder.launch(reduce_kernel({.dtype = reduce.x.dtype,
                                .sums = reduce.kind == ReduceKind::Sum || reduce.kind == ReduceKind::Mean,
                                .contiguous = tiling.layout.is_contiguous(),
                                .vectorized = tiling.run > 1}),
                 {.blocks = blocks(tiling.tiles, tiling.splits), .threads = kReduceThreads, .keeps_l1 = true},
                 ReduceParams{.x = builder.address(reduce.x),
                              .out = builder.address(reduce.out),
                              .partials = is_split ? builder.workspace<uint64_t>(results * tiling.splits) : nullptr,
                              .arrivals = is_split ? builder.counters(tiling.tiles) : nullptr,
                              .kept = tiling.layout.kept,
                              .reduced = tiling.layout.reduced,
                              .results = results,
                              .length = length,
                              .split_length = tiling.split_length,
                              .lanes = tiling.lanes,
                              .factor = factor,
                              .gives_index = reduce.gives_index()});
}

}  // namespace

void add_reduce(Kernels& kernels, const Gpu& gpu) {
  const auto add = [&](std::string_view name, bool contiguous, std::vector<int> lanes) {
    kernels.add({.op = Reduce::kName,
                 .name = name,
                 .version = 3,
                 .parameters = {{"lanes", std::move(lanes)}, {"splits", {1, 4, 16, 40, 128, 512}}},
                 .legal =
                     [&gpu, contiguous](const Op& op, const Config& config) {
                       return op.as<Reduce>().layout().is_contiguous() == contiguous && legal(gpu, {op, config});
                     },
                 .estimate = [&gpu](const Op& op, const Config& config) { return estimate(gpu, op, {op, config}); }},
                record);
  };
  add("contiguous", true, {1, 2, 4, 8, 16, 32, kReduceThreads});
  add("strided", false, {1, 2, 4, 8, 16, 32});
}

}  // namespace temper::cuda
