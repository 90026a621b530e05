#include "backends/cuda/latent/expanded.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/cache.h"
#include "backends/cuda/latent/latent.h"
#include "backends/cuda/latent/params.h"
#include "backends/cuda/neighbours.h"
#include "core/math.h"
#include "ops/latent.h"

namespace temper::cuda {
namespace {

constexpr int kKeySize = kExpandedSize + kSharedKeySize;

// The three operators from `first`.
struct Absorbed {
  explicit Absorbed(const Op& first)
      : keys(first.as<HeadLinear>()), attention((&first)[1].as<Attention>()), values((&first)[2].as<HeadLinear>()) {}

  const HeadLinear& keys;
  const Attention& attention;
  const HeadLinear& values;
};

// An expanded page is numbered by its latents' entry in the page table.
int64_t expanded_pages(const RaggedBatch& batch) {
  return std::min(batch.pages.columns(), batch.sequences.rows() * ceil_div(batch.max_kv_length, kPageTokens));
}

int64_t expanded_bytes(const RaggedBatch& batch, int64_t heads, int size) {
  return size_bytes(DType::F16, expanded_pages(batch) * heads * kPageTokens * size);
}

// Their caches are still to be bound. There are none if even one head would take too much memory.
std::vector<Attention> passes_of(const Absorbed& absorbed) {
  const RaggedBatch& batch = absorbed.attention.batch;
  const int64_t heads = absorbed.attention.heads();
  const int64_t most = kMaxExpandedBytes / expanded_bytes(batch, 1, kKeySize + kExpandedSize);
  std::vector<Attention> passes;
  Plan shapes;
  for (int64_t first = 0, count = 0; most > 0 && first < heads; first += count) {
    count = ceil_div(heads - first, ceil_div(heads - first, most));
    Attention& pass = passes.emplace_back(absorbed.attention);
    pass.queries = absorbed.keys.x.slice_columns(first * kKeySize, count * kKeySize);
    pass.out = absorbed.values.out.slice_columns(first * kExpandedSize, count * kExpandedSize);
    pass.cache = {shapes.scratch(DType::F16, {expanded_pages(batch), count, kPageTokens, kKeySize}),
                  shapes.scratch(DType::F16, {expanded_pages(batch), count, kPageTokens, kExpandedSize})};
  }
  return passes;
}

// Projecting a position costs the same whether it is a cached latent, or a query and its result.
bool is_faster(const Gpu& gpu, const Absorbed& absorbed, const std::vector<Attention>& passes) {
  const Attention& whole = absorbed.attention;
  const auto projection_us = [&](int64_t positions, int heads) {
    return 5 +
           4.0 * kExpandedSize * kLatentSize * heads * static_cast<double>(positions) / (0.3 * gpu.tensor_flops_per_us);
  };
  double expanded_us = 0;
  for (const Attention& pass : passes) {
    expanded_us += projection_us(pass.cache.pages() * kPageTokens, pass.heads()) + prompt_estimate(gpu, pass);
  }
  return !passes.empty() &&
         expanded_us < projection_us(whole.queries.rows(), whole.heads()) + prompt_estimate(gpu, whole);
}

Weight counting(int64_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(numbers));
  return make_weight("expanded pages", DType::I32, {count}, {bytes.begin(), bytes.end()});
}

void record_expansion(Builder& builder, const Absorbed& absorbed, int64_t first_head, const KvCache& expanded) {
  const Attention& whole = absorbed.attention;
  const int64_t weights_at = first_head * kExpandedSize * kLatentSize;
  const int slab_bytes = stage_bytes(whole.cache);
  const int stages = std::min(2, (builder.gpu().shared_bytes - kStaticSharedBytes) / slab_bytes);
  const int64_t shares = std::max(1, builder.gpu().multiprocessors / (2 * expanded.kv_heads()));
  builder.launch(expand_latents_kernel(),
                 {blocks(shares, 2 * expanded.kv_heads(), whole.batch.sequences.rows()), kLatentWarps * kWarpLanes,
                  stages * slab_bytes},
                 LatentExpandParams{.attention = {.keys = latent_slabs(builder, whole.cache),
                                                  .sequences = builder.address<Sequence>(whole.batch.sequences),
                                                  .pages = builder.address<int32_t>(whole.batch.pages),
                                                  .stages = stages},
                                    .staging = staging_of(builder, whole.cache, kLatentWarps),
                                    .key_weights = as_halves(builder, absorbed.keys.weight) + weights_at,
                                    .value_weights = as_halves(builder, absorbed.values.weight) + weights_at,
                                    .keys = slabs_of(builder, expanded.keys),
                                    .values = slabs_of(builder, expanded.values)});
}

}  // namespace

bool can_expand(const Plan& plan, const Op& op) {
  if (op.is_decode() || !op.is<HeadLinear>() || &plan.ops().back() - &op < 2 || !(&op)[1].is<Attention>() ||
      !(&op)[2].is<HeadLinear>()) {
    return false;
  }
  const auto [keys, attention, values] = Absorbed(op);
  const int64_t heads = attention.heads();
  return attention.cache.is_latent() && attention.cache.key_dim() == kEntrySize && !attention.sinks &&
         !attention.gates && attention.window == 0 && attention.batch.sequences.rows() <= kMaxGridYZ &&
         keys.weight.shape == Shape{heads, kLatentSize, kExpandedSize} && keys.kept() == kSharedKeySize &&
         values.weight.shape == Shape{heads, kExpandedSize, kLatentSize} && values.kept() == 0 &&
         only_feeds(plan, op, keys.out, attention.queries) && only_feeds(plan, (&op)[1], attention.out, values.x);
}

Expansions::Expansions(const Gpu& gpu, Plan& plan, SharedArena& arena) {
  Value pages;
  for (const Op& op : plan.ops()) {
    if (!can_expand(plan, op)) continue;
    const Absorbed absorbed(op);
    std::vector<Attention> passes = passes_of(absorbed);
    if (!is_faster(gpu, absorbed, passes)) continue;
    const int64_t page_count = expanded_pages(absorbed.attention.batch);
    if (!pages || pages.columns() < page_count) pages = plan.weight(counting(page_count));
    for (Attention& pass : passes) {
      const auto [keys, values] = pass.cache;
      const std::shared_ptr<Buffer> memory = arena.at_least(keys.bytes() + values.bytes());
      pass.cache = {plan.bind(memory, 0, DType::F16, keys.shape),
                    plan.bind(memory, keys.bytes(), DType::F16, values.shape)};
      pass.batch.pages = pages;
    }
    passes_[&op] = std::move(passes);
  }
}

bool Expansions::record(Builder& builder, const Op& op, const Kernels& kernels, Selector& selector) const {
  const auto after = passes_.upper_bound(&op);
  if (after == passes_.begin()) return false;
  const auto& [first, passes] = *std::prev(after);
  if (first != &op) return &op - first <= 2;
  int64_t first_head = 0;
  for (const Attention& pass : passes) {
    builder.begin_operator();
    record_expansion(builder, Absorbed(op), first_head, pass.cache);
    kernels.record(builder, Op(pass, RowKind::Prompt), selector);
    first_head += pass.heads();
  }
  return true;
}

}  // namespace temper::cuda
