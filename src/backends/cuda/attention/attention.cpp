// Launches and prices the kernels of vector_kernel.cu, wgmma_kernel.cu and latent/attention_kernel.cu.

#include "ops/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "backends/cuda/attention/cache.h"
#include "backends/cuda/families.h"
#include "backends/cuda/latent/params.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

static_assert(sizeof(Sequence) == sizeof(SequenceSpan));

constexpr int64_t kMaxGridZ = 65535;
constexpr int64_t kMaxPromptPartialBytes = 256 << 20;

int group_size(const Attention& op) { return op.heads() / op.cache.kv_heads(); }
int64_t sequence_queries(const Attention& op) { return op.batch.max_sequence_rows * group_size(op); }
int64_t page_count(const Attention& op) { return ceil_div(op.batch.max_kv_length, kPageTokens); }

// The sequences that the step has if each fills its bound.
double full_sequences(const Attention& op) {
  return static_cast<double>(
      std::min(op.batch.sequences.rows(), ceil_div(op.queries.rows(), op.batch.max_sequence_rows)));
}

AttentionParams attention_params(Builder& builder, const Attention& op, int stages) {
  if (!(op.scale > 0)) throw Unsupported("attention: on CUDA the scale must be positive");
  const Slabs keys = op.cache.is_latent() ? latent_slabs(builder, op.cache) : slabs_of(builder, op.cache.keys);
  Slabs latents = keys;
  latents.head_size = op.cache.value_dim();
  return {.queries = builder.half_activations(op.queries),
          .out = builder.activations(op.out),
          .keys = keys,
          .values = op.cache.is_latent() ? latents : slabs_of(builder, op.cache.values),
          .sequences = builder.address<Sequence>(op.batch.sequences),
          .pages = builder.address<int32_t>(op.batch.pages),
          .sinks = builder.address<float>(op.sinks),
          .group = group_size(op),
          .window = op.window > 0 ? op.window : std::numeric_limits<int>::max() / 2,
          .cap_scale = op.softcap > 0 ? op.scale / op.softcap : 0,
          .log2_scale = (op.softcap > 0 ? op.softcap : op.scale) * std::numbers::log2e_v<float>,
          .stages = stages};
}

// Calls launch(first sequence, count) for runs that fit a grid.
void for_each_sequence_run(const Attention& op, const std::function<void(int64_t, int64_t)>& launch) {
  const int64_t sequences = op.batch.sequences.rows();
  for (int64_t first = 0; first < sequences; first += kMaxGridZ) launch(first, std::min(kMaxGridZ, sequences - first));
}

// One launch of the vector kernel, worked out from a configuration.
struct VectorLaunch {
  VectorLaunch(const Attention& op, const Config& config)
      : key_warps(config[0] != 0 ? 4 : 1),
        warps(key_warps * config[1] / kQueryTile),
        stages(config[2]),
        splits(config[0] != 0 ? split_of_page(static_cast<int>(page_count(op)) - 1) + 1 : 1),
        query_blocks(ceil_div(sequence_queries(op), config[1])),
        parts(op.queries.rows() * op.heads() * splits),
        stage_bytes(slab_bytes(op.cache.keys) + slab_bytes(op.cache.values)),
        shared_bytes(std::max(stages * stage_bytes,
                              warps * kQueryTile * vector_result_floats(padded_head_size(op.cache)) * 4)) {}

  int key_warps;
  int warps;
  int stages;
  int splits;
  int64_t query_blocks;
  int64_t parts;
  int stage_bytes;
  int shared_bytes;
};

bool vector_legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const VectorLaunch launch(attention, config);
  const bool split = config[0] != 0;
  if (attention.cache.is_latent()) return false;
  if (op.is_decode() ? !split : split && launch.parts * attention.cache.value_dim() * 4 > kMaxPromptPartialBytes)
    return false;
  if (launch.warps < 4 || launch.warps > kVectorMaxWarps) return false;
  if (launch.warps > 4 && sequence_queries(attention) <= config[1] / 2) return false;  // Half of the warps would idle.
  return launch.shared_bytes + kStaticSharedBytes <= gpu.shared_bytes;
}

double vector_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const VectorLaunch launch(attention, config);
  const double walks =
      full_sequences(attention) * attention.cache.kv_heads() * static_cast<double>(launch.query_blocks);
  const auto pages = static_cast<double>(page_count(attention));
  const int size = padded_head_size(attention.cache);
  const int by_registers = (size > 128 ? 8 : 12) / launch.warps;
  const int resident =
      std::min(by_registers, (gpu.shared_bytes + 1024) / (launch.shared_bytes + 2 * kStaticSharedBytes));
  // A block's time for one page: the wait that its ring does not cover, or its warps' own work.
  const double page_us = 0.5 * size / 128 * 4 / launch.key_warps + 1.0 / (launch.stages * launch.stages);
  const double side_by_side = std::min<double>(walks * launch.splits, std::max(resident, 1) * gpu.multiprocessors);
  const double memory_us = attention.cost().bytes / (0.9 * gpu.bytes_per_us);
  const double warp_flops = 4.0 * size * config[1] * kPageTokens * walks * pages;
  const double work_us =
      std::max(walks * pages * page_us / side_by_side, warp_flops / (0.24 * gpu.tensor_flops_per_us));
  return 4 + std::max(memory_us, work_us) + 0.1 * work_us + launch.shared_bytes / 200e3;
}

void vector_record(Builder& builder, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const VectorLaunch launch(attention, config);
  const int64_t width = launch.query_blocks * attention.cache.kv_heads();
  VectorParams params{.attention = attention_params(builder, attention, launch.stages),
                      .splits = launch.splits,
                      .key_warps = launch.key_warps};
  if (launch.splits > 1) {
    params.partial_values = builder.workspace<float>(launch.parts * attention.cache.value_dim());
    params.partial_stats = builder.workspace<float2>(launch.parts);
    params.arrivals = builder.counters(width * attention.batch.sequences.rows());
  }
  for_each_sequence_run(attention, [&](int64_t first, int64_t count) {
    VectorParams run = params;
    run.attention.sequences += first;
    builder.launch(vector_attention_kernel(padded_head_size(attention.cache)),
                   {blocks(width, launch.splits, count), launch.warps * kWarpLanes, launch.shared_bytes}, run);
    if (launch.splits <= kGroupSplits) return;
    builder.launch(merge_splits_kernel(),
                   {blocks(sequence_queries(attention) * attention.cache.kv_heads(), 1, count), kMergeThreads}, run);
  });
}

int wgmma_shared_bytes(const Attention& op, const Config& config) {
  return config[0] * flash_stage_bytes(padded_head_size(op.cache)) + 2 * kFlashMaxStages * 8;
}

bool wgmma_legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  return !op.is_decode() && !attention.cache.is_latent() && wgmma_shared_bytes(attention, config) <= gpu.shared_bytes;
}

double wgmma_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const double block_count = full_sequences(attention) * attention.cache.kv_heads() *
                             static_cast<double>(ceil_div(sequence_queries(attention), kFlashQueries));
  const double page_flops = 4.0 * kFlashQueries * kPageTokens * padded_head_size(attention.cache);
  const double page_us = page_flops * gpu.multiprocessors / ((0.6 + 0.03 * config[0]) * gpu.tensor_flops_per_us);
  return 2 +
         std::max(1.0, block_count / gpu.multiprocessors) * (3 + static_cast<double>(page_count(attention)) * page_us);
}

void wgmma_record(Builder& builder, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const AttentionParams params = attention_params(builder, attention, config[0]);
  const int64_t width = ceil_div(sequence_queries(attention), kFlashQueries) * attention.cache.kv_heads();
  for_each_sequence_run(attention, [&](int64_t first, int64_t count) {
    AttentionParams run = params;
    run.sequences += first;
    builder.launch(wgmma_attention_kernel(padded_head_size(attention.cache)),
                   {blocks(width, 1, count), kFlashThreads, wgmma_shared_bytes(attention, config)}, run);
  });
}

struct LatentLaunch {
  LatentLaunch(const Attention& op, const Config& config)
      : split(config[0] != 0),
        queries(config[1]),
        stages(config[2]),
        splits(split ? split_of_page(static_cast<int>(page_count(op)) - 1) + 1 : 1),
        query_blocks(ceil_div(sequence_queries(op), queries)),
        parts(splits > 1 ? op.queries.rows() * op.heads() * splits : 0),
        shared_bytes(latent_exchange_bytes(queries) + stages * slab_bytes(op.cache.keys)) {}

  int64_t partial_bytes() const { return parts * kLatentSize * 4; }

  bool split;
  int queries;
  int stages;
  int splits;
  int64_t query_blocks;
  int64_t parts;
  int shared_bytes;
};

bool latent_legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const LatentLaunch launch(attention, config);
  if (!attention.cache.is_latent()) return false;
  if (op.is_decode() ? !launch.split : launch.partial_bytes() > kMaxPromptPartialBytes) return false;
  if (launch.queries > kQueryTile && sequence_queries(attention) <= launch.queries / 2) return false;
  return launch.shared_bytes + kStaticSharedBytes <= gpu.shared_bytes;
}

// One block runs on a multiprocessor at a time, so the launch takes at least as long as its longest split.
double latent_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const LatentLaunch launch(attention, config);
  const auto pages = static_cast<double>(page_count(attention));
  const double walks = full_sequences(attention) * static_cast<double>(launch.query_blocks);
  const double copy_us = slab_bytes(attention.cache.keys) / 90e3;
  const double work_us = 1.0 + 0.055 * launch.queries;
  const double page_us = launch.stages == 1 ? work_us + copy_us + 0.7 : std::max(work_us, copy_us);
  const double longest =
      launch.split ? std::min<double>(pages, split_first_page(launch.splits) - split_first_page(launch.splits - 1))
                   : pages;
  const double all_us = walks * (pages * page_us + 3 * launch.splits) / gpu.multiprocessors;
  const double merge_us =
      launch.splits > 1 ? 3 + 2 * static_cast<double>(launch.partial_bytes()) / gpu.bytes_per_us : 0;
  const double blocks_us = std::max(3 + longest * page_us, all_us);
  return std::max(blocks_us, attention.cost().bytes / (0.9 * gpu.bytes_per_us)) + 0.1 * blocks_us + merge_us;
}

void latent_record(Builder& builder, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const LatentLaunch launch(attention, config);
  VectorParams params{.attention = attention_params(builder, attention, launch.stages), .splits = launch.splits};
  if (launch.splits > 1) {
    params.partial_values = builder.workspace<float>(launch.parts * kLatentSize);
    params.partial_stats = builder.workspace<float2>(launch.parts);
  }
  for_each_sequence_run(attention, [&](int64_t first, int64_t count) {
    VectorParams run = params;
    run.attention.sequences += first;
    builder.launch(latent_attention_kernel(launch.queries),
                   {blocks(launch.query_blocks, launch.splits, count), kLatentWarps * kWarpLanes, launch.shared_bytes},
                   run);
    if (launch.splits == 1) return;
    builder.launch(merge_splits_kernel(), {blocks(sequence_queries(attention), 1, count), kMergeThreads}, run);
  });
}

}  // namespace

void add_attention(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Attention::kName,
               .name = "vector",
               .parameters = {{"split", {1, 0}}, {"queries", {16, 32, 64, 128}}, {"stages", {1, 2, 3, 4, 6}}},
               .legal = std::bind_front(vector_legal, std::cref(gpu)),
               .estimate = std::bind_front(vector_estimate, std::cref(gpu))},
              vector_record);
  kernels.add({.op = Attention::kName,
               .name = "latent",
               .parameters = {{"split", {1, 0}}, {"queries", {16, 32}}, {"stages", {1, 2}}},
               .legal = std::bind_front(latent_legal, std::cref(gpu)),
               .estimate = std::bind_front(latent_estimate, std::cref(gpu))},
              latent_record);
  if (!gpu.hopper) return;
  kernels.add({.op = Attention::kName,
               .name = "wgmma",
               .parameters = {{"stages", {2, 3, 4}}},
               .legal = std::bind_front(wgmma_legal, std::cref(gpu)),
               .estimate = std::bind_front(wgmma_estimate, std::cref(gpu))},
              wgmma_record);
}

}  // namespace temper::cuda
