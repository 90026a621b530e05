// Launches and prices the kernels of mma_kernel.cu and wgmma_kernel.cuh, with the sort before them and the sum after.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/experts/products.h"
#include "backends/cuda/linear/params.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

// A prompt's picks wait to be added as f16, times this: a few experts of real models give outputs in the thousands.
constexpr float kHalfTermScale = 0x1p-4F;
constexpr int kMaxSortBlocks = 32;

Kernel<GroupedParams> wgmma_kernel(DType dtype) {
  switch (is_float(dtype) ? DType::F16 : dtype) {
#define TEMPER_CASE(name) \
  case DType::name:       \
    return grouped_wgmma_kernel<DType::name>();
    TEMPER_GROUPED_WGMMA_FORMATS(TEMPER_CASE)
#undef TEMPER_CASE
    default:
      return nullptr;
  }
}

// Both families have the parameter "picks" first.
enum class Multiplier { Mma, Wgmma };

struct GroupedLaunch {
  GroupedLaunch(const Gpu& gpu, Multiplier multiplier, const ExpertProduct& product, const Config& config) {
    const bool wgmma = multiplier == Multiplier::Wgmma;
    kernel = wgmma ? wgmma_kernel(product.dtype) : grouped_mma_kernel();
    params = {.product = product,
              .out_scale = 1,
              .group_picks = config[0],
              .block_row_tiles = wgmma ? kMaxGroupRowTiles : config[1],
              .stage_chunks = wgmma ? 1 : product.tile_chunks};
    threads = wgmma ? kGroupedWgmmaThreads : kProducerThreads + params.block_row_tiles * kWarpLanes;

    // Both rings reach about as far ahead along K, and x takes what is left.
    const int chunk_bytes = params.group_picks * kChunkColumns * 2;
    const int weight_bytes = params.block_row_tiles * product.tile_bytes;
    const int room = gpu.shared_bytes - kGroupBarrierBytes;
    params.weight_stages = std::clamp(room / (weight_bytes + product.tile_chunks * chunk_bytes), 2, kMaxGroupStages);
    const int x_bytes = params.stage_chunks * chunk_bytes;
    params.x_stages = std::min((room - params.weight_stages * weight_bytes) / x_bytes, kMaxGroupStages);
    shared_bytes = params.x_stages * x_bytes + params.weight_stages * weight_bytes + kGroupBarrierBytes;
    row_blocks = ceil_div(product.row_tiles, params.block_row_tiles);
  }

  Kernel<GroupedParams> kernel;
  GroupedParams params{};
  int threads;
  int shared_bytes;
  int row_blocks;
};

int64_t most_groups(const ExpertProblem& problem, int group_picks) {
  return std::min(problem.pick_count(), problem.experts + problem.pick_count() / group_picks);
}

bool legal(const Gpu& gpu, Multiplier multiplier, const Op& op, const Config& config) {
  if (multiplier == Multiplier::Wgmma && op.is_decode()) return false;
  const ExpertProblem problem(op);
  const int narrowest = multiplier == Multiplier::Wgmma ? kMaxGroupPicks / 2 : 8;
  if (config[0] > narrowest && config[0] / 2 >= problem.picks.rows())
    return false;  // The same groups as a narrower one.
  return std::ranges::all_of(problem.products, [&](const ExpertProduct& product) {
    const GroupedLaunch launch(gpu, multiplier, product, config);
    return launch.kernel != nullptr && launch.params.x_stages >= 2;
  });
}

double estimate(const Gpu& gpu, Multiplier multiplier, const Op& op, const Config& config) {
  const ExpertProblem problem(op);
  const double experts = expected_experts(problem.picks, problem.experts);
  const double each = problem.pick_count() / experts;
  const double groups = experts * std::max(1.0, (each + std::sqrt(each)) / config[0] + 0.3);
  const double picks = problem.pick_count() / groups;

  double total = problem.down != nullptr ? 11 : 8;
  for (const ExpertProduct& product : problem.products) {
    const GroupedLaunch launch(gpu, multiplier, product, config);
    // A multiprocessor's time for one chunk of one row tile: decoding it, and multiplying it by the group.
    const double decode_us = is_float(product.dtype) ? 0.004 : launch.params.block_row_tiles < 16 ? 0.021 : 0.018;
    const double pick_us = 2.0 * kTileRows * kChunkColumns * gpu.multiprocessors / gpu.tensor_flops_per_us;
    const double chunk_us = multiplier == Multiplier::Wgmma
                                ? std::max(decode_us, pick_us * (picks <= 56 ? 64 : config[0])) + 0.004
                                : decode_us + 2 * pick_us * 8 * std::ceil(picks / 8);
    const double job_us = 0.5 + chunk_us * launch.params.block_row_tiles * product.column_tiles * product.tile_chunks;
    const double work_us = std::ceil(groups * launch.row_blocks / gpu.multiprocessors) * job_us;
    total += std::max(experts * expert_bytes(product) / (0.88 * gpu.bytes_per_us), work_us) + 0.1 * work_us;
  }
  return total;
}

Grouping record_sort(Builder& builder, const ExpertProblem& problem, int group_picks) {
  const Grouping grouping{.order = builder.workspace<int32_t>(problem.pick_count()),
                          .groups = builder.workspace<Group>(most_groups(problem, group_picks)),
                          .group_count = builder.workspace<int32_t>(1)};
  const auto count = static_cast<int>(problem.pick_count());
  const unsigned sorters = std::bit_ceil<unsigned>(std::min(ceil_div(count, kSortThreads), kMaxSortBlocks));
  builder.launch(sort_kernel(), {blocks(sorters), kSortThreads},
                 SortParams{builder.address<int32_t>(problem.picks), count, group_picks, grouping});
  return grouping;
}

void record(Multiplier multiplier, Builder& builder, const Op& op, const Config& config) {
  const ExpertProblem problem(op);
  const std::vector<ExpertProduct> products = problem.located(builder);
  const Grouping grouping = record_sort(builder, problem, config[0]);
  const auto multiply = [&](const ExpertProduct& product, const Activations& out, float scale = 1) {
    GroupedLaunch launch(builder.gpu(), multiplier, product, config);
    launch.params.grouping = grouping;
    launch.params.out = out;
    launch.params.out_scale = scale;
    const int64_t most_jobs = most_groups(problem, config[0]) * launch.row_blocks;
    builder.launch(
        launch.kernel,
        {blocks(std::min<int64_t>(most_jobs, builder.gpu().multiprocessors)), launch.threads, launch.shared_bytes},
        launch.params);
    return out;
  };
  const int outputs = products[0].row_tiles * kTileRows;
  const auto room_for_sums = [&](bool is_half) {
    return Activations{builder.workspace<std::byte>(problem.pick_count() * outputs * (is_half ? 2 : 4)), outputs,
                       is_half};
  };

  if (problem.down != nullptr) {
    const float scale = op.is_decode() ? 1 : kHalfTermScale;
    const Activations terms = multiply(products[0], room_for_sums(!op.is_decode()), scale);
    builder.launch(mix_kernel(), {blocks(problem.picks.rows(), ceil_div(outputs, 4 * kMixThreads)), kMixThreads},
                   MixParams{terms, 1 / scale, problem.mixing(builder)});
  } else if (products[0].gated) {
    multiply(products[0], builder.activations(problem.up->out));
  } else {
    const Activations gate = multiply(products[0], room_for_sums(false));
    const Activations up = multiply(products[1], room_for_sums(false));
    builder.launch(combine_kernel(), {blocks(problem.pick_count()), kCombineThreads},
                   CombineParams{.sums = static_cast<const float*>(up.data),
                                 .gate = static_cast<const float*>(gate.data),
                                 .sums_stride = outputs,
                                 .out = builder.activations(problem.up->out),
                                 .columns = outputs});
  }
}

}  // namespace

void add_grouped_families(Kernels& kernels, const Gpu& gpu, std::string_view op) {
  const auto add = [&](Multiplier multiplier, std::string_view name, std::vector<Parameter> parameters) {
    kernels.add({.op = op,
                 .name = name,
                 .parameters = std::move(parameters),
                 .legal = std::bind_front(legal, std::cref(gpu), multiplier),
                 .estimate = std::bind_front(estimate, std::cref(gpu), multiplier)},
                std::bind_front(record, multiplier));
  };
  add(Multiplier::Mma, "mma", {{"picks", {8, 16, kMaxMmaPicks}}, {"warps", {8, kMaxGroupRowTiles}}});
  if (gpu.hopper) add(Multiplier::Wgmma, "wgmma", {{"picks", {kMaxGroupPicks / 2, kMaxGroupPicks}}});
}

}  // namespace temper::cuda
