// Launches and prices the kernels of vector_kernel.cuh, wgmma_kernel.cu and latent/attention_kernel.cu.

#include "backends/cuda/attention/attention.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>

#include "backends/cuda/attention/cache.h"
#include "backends/cuda/attention/rope_store.h"
#include "backends/cuda/families.h"
#include "backends/cuda/latent/params.h"
#include "backends/cuda/linear/chain.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

static_assert(sizeof(Sequence) == sizeof(SequenceSpan));

constexpr int64_t kMaxPromptPartialBytes = 256 << 20;
constexpr int64_t kMaxPostedPartialBytes = 512 << 10;
constexpr int64_t kMaxUnpaddedRows = 2;
constexpr Patience kOutputPatience = 24;  // Some 15 microseconds.

int group_size(const Attention& op) { return op.heads() / op.cache.kv_heads(); }
int64_t sequence_queries(const Attention& op) { return op.batch.max_sequence_rows * group_size(op); }
int64_t page_count(const Attention& op) { return ceil_div(op.batch.max_kv_length, kPageTokens); }

// The sequences that the step has if each fills its bound.
double full_sequences(const Attention& op) {
  return static_cast<double>(
      std::min(op.batch.sequences.rows(), ceil_div(op.queries.rows(), op.batch.max_sequence_rows)));
}

// A constant mask of zeros only lets every row see every key.
bool adds_nothing(const Plan& plan, const Value& mask) {
  if (!mask || !plan.tensor(mask).weight) return false;
  return std::ranges::all_of(plan.tensor(mask).weight->bytes, [](std::byte byte) { return byte == std::byte{}; });
}

AttentionParams attention_params(Builder& builder, const Attention& op, const Activations& queries, int stages) {
  if (!(op.scale > 0)) throw Unsupported("attention: on CUDA the scale must be positive");
  const Slabs keys = op.cache.is_latent() ? latent_slabs(builder, op.cache) : slabs_of(builder, op.cache.keys);
  Slabs latents = keys;
  latents.head_size = op.cache.value_dim();
  return {.queries = queries,
          .out = builder.activations(op.out),
          .keys = keys,
          .values = op.cache.is_latent() ? latents : slabs_of(builder, op.cache.values),
          .sequences = builder.address<Sequence>(op.batch.sequences),
          .pages = builder.address<int32_t>(op.batch.pages),
          .gates = op.gates ? builder.activations(op.gates) : Activations{},
          .sinks = builder.address<float>(op.sinks),
          .mask = adds_nothing(builder.plan(), op.mask) ? nullptr : builder.address<float>(op.mask),
          .mask_stride = op.mask.row_stride,
          .group = group_size(op),
          .window = op.window > 0 ? op.window : std::numeric_limits<int>::max() / 2,
          .cap_scale = op.softcap > 0 ? op.scale / op.softcap : 0,
          .log2_scale = (op.softcap > 0 ? op.softcap : op.scale) * std::numbers::log2e_v<float>,
          .mask_scale = 1 / (op.softcap > 0 ? op.softcap : op.scale),
          .stages = stages,
          .is_causal = !op.mask};
}

// Calls launch(first sequence, count) for runs that fit a grid.
void for_each_sequence_run(const Attention& op, const std::function<void(int64_t, int64_t)>& launch) {
  const int64_t sequences = op.batch.sequences.rows();
  for (int64_t first = 0; first < sequences; first += kMaxGridYZ)
    launch(first, std::min(kMaxGridYZ, sequences - first));
}

// It may depend on the model and the cache's types, and on nothing of the step. Short splits fill the GPU where a row
// makes few blocks, and more so where decoding and not memory sets their pace. Long ones leave less to merge: 128
// latent heads write nearly as many bytes for a split as four pages hold.
SplitRule split_rule(const Attention& op) {
  if (op.cache.is_latent()) {
    if (op.heads() > 64) return {.first_length_log2 = 3, .first_reach = 128};
    return {.first_length_log2 = 1, .first_reach = 32};
  }
  const bool is_decoded = is_quantized(op.cache.keys.dtype);
  if (op.cache.kv_heads() >= 8) return {.first_length_log2 = 2, .first_reach = is_decoded ? 128 : 64};
  return {.first_length_log2 = 2, .first_reach = is_decoded ? 512 : 128};
}

DType vector_type(const Attention& op) { return op.mask || op.softcap > 0 ? kAnyCacheType : kernel_type(op.cache); }

Kernel<VectorParams> vector_kernel(const Attention& op, int tile_queries) {
  return for_kernel_type(vector_type(op), [&](auto type) {
    return vector_attention_kernel<type()>(padded_sizes(op.cache), tile_queries);
  });
}

// A launch of the vector or the latent kernel. Both families start with the parameters split, queries and stages.
struct SplitLaunch {
  SplitLaunch(const Attention& attention, const Config& config)
      : op(attention),
        split(config[0] != 0),
        queries(config[1]),
        stages(config[2]),
        tile_queries(
            std::min(queries, split ? widest_tile(vector_type(op), padded_sizes(op.cache).value) : kQueryTile)),
        key_warps(split ? 4 : 1),
        warps(op.cache.is_latent() ? kLatentWarps : key_warps * queries / tile_queries),
        rule(split_rule(op)),
        splits(split ? rule.split_of(static_cast<int>(page_count(op)) - 1) + 1 : 1),
        merges_apart(op.cache.is_latent() ? splits > 1 : config[3] != 0) {}

  int64_t query_blocks() const { return ceil_div(sequence_queries(op), queries); }
  int64_t parts() const { return splits > 1 ? op.queries.rows() * op.heads() * splits : 0; }
  int64_t partial_bytes() const { return parts() * op.cache.value_dim() * 4; }

  // Posts save a trip to L2, but every run must blank them.
  Merger merger(const StoragePlan& storage) const {
    if (merges_apart) return Merger::Launch;
    return storage.is_posted() && partial_bytes() <= kMaxPostedPartialBytes ? Merger::LastToStart
                                                                            : Merger::LastToArrive;
  }

  // A launch merges all splits at once. One block takes rounds, which each wait for memory.
  int64_t merge_rounds() const {
    const int64_t pieces = std::min<int64_t>(queries, sequence_queries(op)) * padded_sizes(op.cache).value / 4;
    return ceil_div(pieces, warps * kWarpLanes) * ceil_div(splits, kGroupSplits / 2);
  }

  double merge_microseconds() const {
    if (splits == 1) return 0;
    return merges_apart ? 3 : 1 + 0.9 * static_cast<double>(merge_rounds());
  }

  // The results take the place of the queries and the ring.
  int shared_bytes() const {
    const int ring = stages * stage_bytes(op.cache);
    if (op.cache.is_latent()) return std::max(latent_shared_bytes(queries) + ring, queries * kLatentResultFloats * 4);
    const HeadSizes padded = padded_sizes(op.cache);
    return std::max(vector_ring_offset(queries, padded.key) + ring,
                    warps * tile_queries * vector_result_floats(padded.value) * 4);
  }

  bool is_legal(const Gpu& gpu, bool is_decode) const {
    if (is_decode ? !split : partial_bytes() > kMaxPromptPartialBytes) return false;
    if (merges_apart ? splits == 1 : splits > kGroupSplits) return false;
    const bool is_narrowest = queries == (op.cache.is_latent() ? kQueryTile : split ? 8 : 4 * kQueryTile);
    if (!is_narrowest && sequence_queries(op) <= queries / 2) return false;  // Half of the block would idle.
    return warps >= 4 && warps <= kVectorMaxWarps && shared_bytes() + kStaticSharedBytes <= gpu.shared_bytes;
  }

  // What a multiprocessor spends on a block, in microseconds.
  struct Pace {
    int resident;      // Blocks.
    double start;      // Before the first page and after the last.
    double page;       // If the block is alone.
    double page_work;  // The part of that which other blocks cannot use,
    double exposed;    // and the share of that part which no waiting hides.
  };

  double estimate(const Gpu& gpu, const Pace& pace) const {
    const double walks = full_sequences(op) * op.cache.kv_heads() * static_cast<double>(query_blocks());
    const auto pages = static_cast<double>(page_count(op));
    const double copy = 0.7 + stage_bytes(op.cache) / 90e3;
    const double page = stages == 1 ? pace.page + copy : std::max(pace.page, copy / (stages - 0.5));
    const double longest =
        split ? std::min<double>(pages, rule.first_page(splits) - rule.first_page(splits - 1)) : pages;
    const double walk = std::max((pages * page + splits * pace.start) / pace.resident, pages * pace.page_work);
    const double work = std::max(pace.start + longest * page, walks * walk / gpu.multiprocessors);
    const double memory =
        std::max(op.cost().bytes / 0.93 * (1 + 0.05 / stages), walks * pages * stage_bytes(op.cache) / 1.3) /
        gpu.bytes_per_us;
    const double merge = merge_microseconds() + 2 * static_cast<double>(partial_bytes()) / gpu.bytes_per_us;
    const double exposed = pace.exposed * walks * pages * pace.page_work / gpu.multiprocessors;
    // Shared memory that it leaves lets the launches on either side overlap it.
    return std::max(work, memory) + 0.2 * work + exposed + merge + shared_bytes() / 22e3;
  }

  // Calls launch(grid, params) for each run of sequences.
  void record(Builder& builder, const Activations& query_rows,
              const std::function<void(const Grid&, const SplitParams&)>& launch) const {
    const int64_t width = query_blocks() * op.cache.kv_heads();
    SplitParams params{.attention = attention_params(builder, op, query_rows, stages),
                       .staging = staging_of(builder, op.cache, warps),
                       .rule = rule,
                       .splits = splits};
    params.staging.is_read_once = splits > kGroupSplits;
    if (splits > 1) {
      params.merger = merger(builder.storage());
      const bool are_posts = params.merger == Merger::LastToStart;
      const int64_t values = parts() * op.cache.value_dim();
      params.partial_values = are_posts ? builder.new_posts<float>(values) : builder.workspace<float>(values);
      params.partial_stats = are_posts ? builder.new_posts<float2>(parts()) : builder.workspace<float2>(parts());
      if (params.merger == Merger::LastToArrive) params.arrivals = builder.counters(width * op.batch.sequences.rows());
    }
    const int all_pieces = op.cache.value_dim() / 4;
    const int groups = std::min(ceil_div(splits, kGroupSplits), 16);
    const int pieces = std::min<int>(all_pieces, std::bit_floor<unsigned>(kMergeThreads / groups));
    for_each_sequence_run(op, [&](int64_t first, int64_t count) {
      SplitParams run = params;
      run.attention.sequences += first;
      launch({blocks(width, splits, count), warps * kWarpLanes, shared_bytes()}, run);
      if (!merges_apart) return;
      builder.launch(
          merge_splits_kernel(),
          {blocks(sequence_queries(op) * op.cache.kv_heads(), ceil_div(all_pieces, pieces), count), pieces * groups},
          MergeParams{run, pieces});
    });
  }

  const Attention& op;
  bool split;
  int queries;
  int stages;
  int tile_queries;
  int key_warps;
  int warps;
  SplitRule rule;
  int splits;
  bool merges_apart;  // In a launch of its own.
};

bool vector_legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  return !attention.cache.is_latent() && SplitLaunch(attention, config).is_legal(gpu, op.is_decode());
}

double vector_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const SplitLaunch launch(op.as<Attention>(), config);
  const HeadSizes padded = padded_sizes(launch.op.cache);
  const int by_registers =
      2048 / vector_registers(vector_type(launch.op), padded.value, launch.tile_queries) / launch.warps;
  const int by_memory = (gpu.shared_bytes + 1024) / (launch.shared_bytes() + 2 * kStaticSharedBytes);
  const double step = (padded.key + padded.value) / 256.0 *
                      ((is_float(launch.op.cache.keys.dtype) ? 0.05 : 0.3) + 0.009 * launch.tile_queries);
  const double steps = 4.0 / launch.key_warps;
  return launch.estimate(gpu, {.resident = std::clamp(by_memory, 1, by_registers),
                               .start = 3,
                               .page = steps * (0.2 + step),
                               .page_work = steps * step * launch.warps / 4,
                               .exposed = 0.2});
}

// A launch that does the RopeStore gains more by starting beside the chain before it than by a third stage.
void shorten_to_fit(SplitLaunch& launch, int bytes) {
  for (SplitLaunch shorter = launch; shorter.stages >= 2; --shorter.stages) {
    if (shorter.shared_bytes() > bytes) continue;
    launch.stages = shorter.stages;
    return;
  }
}

// Between two chains, a launch that merges costs several microseconds more than it does alone, which is how sweeps time
// it: the second chain starts later, and must then wait for a kernel to end and not for posts.
void merge_within_if_brief(SplitLaunch& launch) {
  if (launch.splits <= kGroupSplits && launch.merge_rounds() <= 4) launch.merges_apart = false;
}

// Blocks that wait for a chain to end would all go to the first multiprocessors that it leaves. So they ask for enough
// memory that no more share one than must, or than two.
Grid spread_out(const Gpu& gpu, Grid grid) {
  const int64_t each = ceil_div(int64_t{grid.blocks.x} * grid.blocks.y * grid.blocks.z, gpu.multiprocessors);
  grid.shared_bytes =
      std::max(grid.shared_bytes, static_cast<int>(gpu.shared_bytes / (std::max<int64_t>(each, 2) + 1)));
  return grid;
}

void vector_record(Builder& builder, const Op& op, const Config& config) {
  SplitLaunch launch(op.as<Attention>(), config);
  VectorParams params{.key_warps = launch.key_warps};
  const Plan& plan = builder.plan();
  Posts& posts = builder.posts();
  const bool has_rope = op.is_decode() && &op != plan.ops().data() && builder.storage().is_folded((&op)[-1]);
  if (has_rope) {
    params.rope = rope_store_params(builder, (&op)[-1].as<RopeStore>());
    params.patience = std::min({posts.patience(params.rope.queries.data), posts.patience(params.rope.keys.data),
                                posts.patience(params.rope.values.data)});
    params.cache_is_settled = is_first_user(plan, (&op)[-1]);
    shorten_to_fit(launch, Chain::spare_bytes(builder));
    if (launch.op.queries.rows() <= kMaxUnpaddedRows) merge_within_if_brief(launch);
  }
  // Rows of padding are never posted, and a long wait is better spent in silence.
  if (launch.op.queries.rows() <= kMaxUnpaddedRows && !launch.merges_apart)
    posts.promise(builder.address(launch.op.out), kOutputPatience);
  launch.record(builder, has_rope ? Activations{} : builder.half_activations(launch.op.queries),
                [&](const Grid& grid, const SplitParams& run) {
                  params.split = run;
                  builder.launch(vector_kernel(launch.op, launch.tile_queries),
                                 has_rope ? grid : spread_out(builder.gpu(), grid), params);
                });
}

bool latent_legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  if (!gpu.hopper && config[1] > kQueryTile) return false;
  return attention.cache.is_latent() && SplitLaunch(attention, config).is_legal(gpu, op.is_decode());
}

double latent_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const SplitLaunch launch(op.as<Attention>(), config);
  const double page = 1.3 + 0.015 * launch.queries;
  return launch.estimate(gpu, {.resident = 1, .start = 4 + 0.08 * launch.queries, .page = page, .page_work = page});
}

void latent_record(Builder& builder, const Op& op, const Config& config) {
  const SplitLaunch launch(op.as<Attention>(), config);
  launch.record(builder, builder.half_activations(launch.op.queries), [&](const Grid& grid, const SplitParams& run) {
    builder.launch(latent_attention_kernel(launch.queries, builder.gpu().hopper), grid, run);
  });
}

int wgmma_shared_bytes(const Attention& op, const Config& config) {
  const HeadSizes padded = padded_sizes(op.cache);
  return flash_query_bytes(padded) + config[0] * flash_stage_bytes(padded) + 2 * kFlashMaxStages * 8;
}

bool wgmma_legal(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  return gpu.hopper && !op.is_decode() && !attention.cache.is_latent() &&
         wgmma_shared_bytes(attention, config) <= gpu.shared_bytes;
}

double wgmma_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const double block_count = full_sequences(attention) * attention.cache.kv_heads() *
                             static_cast<double>(ceil_div(sequence_queries(attention), kFlashQueries));
  const HeadSizes padded = padded_sizes(attention.cache);
  const double page_flops = 2.0 * kFlashQueries * kPageTokens * (padded.key + padded.value);
  const double page_us = page_flops * gpu.multiprocessors / ((0.6 + 0.03 * config[0]) * gpu.tensor_flops_per_us);
  return 5 +
         std::max(1.0, block_count / gpu.multiprocessors) * (3 + static_cast<double>(page_count(attention)) * page_us);
}

void wgmma_record(Builder& builder, const Op& op, const Config& config) {
  const auto& attention = op.as<Attention>();
  const AttentionParams params =
      attention_params(builder, attention, builder.half_activations(attention.queries), config[0]);
  const int64_t width = ceil_div(sequence_queries(attention), kFlashQueries) * attention.cache.kv_heads();
  for_each_sequence_run(attention, [&](int64_t first, int64_t count) {
    AttentionParams run = params;
    run.sequences += first;
    builder.launch(wgmma_attention_kernel(padded_sizes(attention.cache)),
                   {blocks(width, 1, count), kFlashThreads, wgmma_shared_bytes(attention, config)}, run);
  });
}

std::vector<std::pair<KernelFamily, Kernels::Launcher>> families(const Gpu& gpu) {
  const auto family = [&](std::string_view name, const std::vector<Parameter>& parameters, auto legal, auto estimate) {
    return KernelFamily{.op = Attention::kName,
                        .name = name,
                        .version = 6,
                        .parameters = parameters,
                        .legal = std::bind_front(legal, std::cref(gpu)),
                        .estimate = std::bind_front(estimate, std::cref(gpu))};
  };
  return {{family("vector",
                  {{"split", {1, 0}},
                   {"queries", {8, 16, 32, 64, 128}},
                   {"stages", {1, 2, 3, 4, kMaxRingStages}},
                   {"merge_launch", {0, 1}}},
                  vector_legal, vector_estimate),
           vector_record},
          {family("latent", {{"split", {1, 0}}, {"queries", {16, 32, 64}}, {"stages", {1, 2, 3}}}, latent_legal,
                  latent_estimate),
           latent_record},
          {family("wgmma", {{"stages", {2, 3, kFlashMaxStages}}}, wgmma_legal, wgmma_estimate), wgmma_record}};
}

}  // namespace

double prompt_estimate(const Gpu& gpu, const Attention& attention) {
  const Op op(attention, RowKind::Prompt);
  double best = std::numeric_limits<double>::infinity();
  for (const auto& [family, launcher] : families(gpu)) {
    for (const Choice& choice : candidates(op, std::array{&family}))
      best = std::min(best, family.estimate(op, choice.config));
  }
  return best;
}

void add_attention(Kernels& kernels, const Gpu& gpu) {
  for (auto& [family, launcher] : families(gpu)) kernels.add(std::move(family), std::move(launcher));
}

}  // namespace temper::cuda
