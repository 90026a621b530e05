// Attention, and the RopeStore that fills its cache.

#include "ops/attention.h"

#include "backends/metal/families/common.h"
#include "ops/rope_store.h"

namespace temper::metal {
namespace {

using shader::kSimdWidth;
using shader::kThreadgroupThreads;

static_assert(shader::kPagePositions == kPageTokens && sizeof(shader::Sequence) == sizeof(SequenceSpan));

constexpr int kSimdgroups = kThreadgroupThreads / kSimdWidth;

shader::Constants constants_of(const KvCache& cache) {
  return {.format = format_of(cache.keys),
          .second_format = format_of(cache.values),
          .mode = cache.is_latent() ? shader::kCacheLatent : shader::kCacheSeparate,
          .key_dim = cache.key_dim(),
          .value_dim = cache.value_dim()};
}

Kernel rope_store_kernel(const RopeStore& op) {
  return {.name = "rope_store",
          .constants = constants_of(op.cache),
          .threads = kThreadgroupThreads,
          .threadgroup_bytes = kSimdgroups * std::max(op.cache.key_dim(), op.cache.value_dim()) * 4};
}

bool head_sizes_supported(const KvCache& cache) {
  const int value_dim = cache.value_dim();
  return cache.key_dim() % 16 == 0 && value_dim % (16 * shader::value_slices(value_dim)) == 0 && value_dim <= 512;
}

void launch_rope_store(Builder& builder, const RopeStore& op) {
  if (!head_sizes_supported(op.cache)) {
    throw Unsupported(
        fmt::format("Metal has no attention for heads of {}/{}; it takes multiples of 16, and values of up "
                    "to 256, or multiples of 32 up to 512",
                    op.cache.key_dim(), op.cache.value_dim()));
  }
  const shader::RopeStoreArguments arguments{
      .strides = {op.queries.row_stride, op.keys.row_stride, op.values.row_stride},
      .has_gain = {static_cast<bool>(op.query_gain), static_cast<bool>(op.key_gain), 0},
      .heads = op.heads(),
      .kv_heads = op.cache.kv_heads(),
      .head_size = op.query_stride(),
      .pairs = static_cast<int32_t>(op.rope.frequencies.columns()),
      .adjacent = op.rope.pairing == RopePairing::Adjacent,
      .magnitude = op.rope.magnitude,
      .epsilon = op.epsilon};
  builder.dispatch(rope_store_kernel(op),
                   {ceil_div(op.heads() + 2 * op.cache.kv_heads(), kSimdgroups), op.queries.rows()}, arguments,
                   {op.queries, op.keys, op.values, op.query_gain, op.key_gain, op.rope.frequencies, op.positions,
                    op.slots, op.cache.keys, op.cache.values, op.out});
}

int64_t sequence_rows(const Attention& op) { return std::min(op.batch.max_sequence_rows, op.queries.rows()); }
int64_t sequences(const Attention& op) { return std::min(op.batch.sequences.rows(), op.queries.rows()); }
int64_t packed_queries(const Attention& op) { return sequence_rows(op) * (op.heads() / op.cache.kv_heads()); }
int splits(const Attention& op) { return shader::split_of(static_cast<int>(op.batch.max_kv_length) - 1) + 1; }

shader::AttentionArguments arguments_of(const Attention& op) {
  return {.mask_stride = op.mask.row_stride,
          .gate_stride = op.gates.row_stride,
          .heads = op.heads(),
          .kv_heads = op.cache.kv_heads(),
          .window = op.window,
          .splits = splits(op),
          .has_sinks = static_cast<bool>(op.sinks),
          .scale = op.scale,
          .softcap = op.softcap};
}

// For a batch that fills its bounds.
struct Extent {
  double tiles;  // Of `queries` packed queries.
  double keys;   // That each reads.
};

Extent extent_of(const Attention& op, int queries) {
  const int64_t full_sequences = std::min(ceil_div(op.queries.rows(), sequence_rows(op)), sequences(op));
  return {
      .tiles = static_cast<double>(full_sequences * op.cache.kv_heads() * ceil_div(packed_queries(op), queries)),
      .keys = static_cast<double>(std::min<int64_t>(op.batch.max_kv_length, op.window > 0 ? op.window : INT64_MAX))};
}

struct Vector {
  int queries;  // A threadgroup.
  int keys;     // That a simdgroup holds at once.

  Kernel kernel(const Attention& op) const {
    shader::Constants constants = constants_of(op.cache);
    constants.queries = queries;
    constants.keys = keys;
    const int staged =
        std::max(queries * op.cache.key_dim(), kSimdgroups * shader::partial_floats(op.cache.value_dim()));
    return {.name = "attention_vector",
            .constants = constants,
            .threads = kThreadgroupThreads,
            .threadgroup_bytes = (queries * kThreadgroupThreads + staged) * 4};
  }

  // Its partial results grow with the rows, and its registers with queries and keys.
  bool suits(const Op& op, const Attention& attention) const {
    return (op.is_decode() || sequence_rows(attention) <= 16) && queries <= packed_queries(attention) &&
           queries * keys <= 64;
  }

  Work work(const Attention& op) const {
    const Extent extent = extent_of(op, queries);
    const double key = decode_instructions(op.cache.keys.dtype) + queries * (20 + 64.0 / keys);
    const double value = decode_instructions(op.cache.values.dtype) + queries * 18;
    const double per_key = (key * round_up(op.cache.key_dim(), 64) + value * op.cache.value_dim()) / 16 + queries * 64;
    return {.bytes = op.cost().bytes,
            .instructions = extent.tiles * extent.keys * per_key,
            .threads = extent.tiles * (shader::split_of(static_cast<int>(extent.keys) - 1) + 1) * kThreadgroupThreads,
            .dispatches = 2};
  }

  void launch(Builder& builder, const Attention& op) const {
    const Temporary partials = builder.temporary(op.queries.rows() * op.heads() * splits(op) *
                                                 shader::partial_floats(op.cache.value_dim()) * 4);
    builder.dispatch(
        kernel(op), {ceil_div(packed_queries(op), queries), int64_t{splits(op)} * op.cache.kv_heads(), sequences(op)},
        arguments_of(op),
        {op.queries, op.cache.keys, op.cache.values, op.batch.sequences, op.batch.pages, op.mask, partials});
    builder.barrier();
    builder.dispatch(
        {.name = "attention_merge", .constants = {.value_dim = op.cache.value_dim()}, .threads = kSimdWidth},
        {op.heads(), sequence_rows(op), sequences(op)}, arguments_of(op),
        {partials, op.batch.sequences, op.sinks, op.gates, op.out});
  }
};

struct Tiled {
  int simdgroups;  // Of 8 queries each.
  int keys;        // A tile.

  Kernel kernel(const Attention& op) const {
    shader::Constants constants = constants_of(op.cache);
    constants.simdgroups = simdgroups;
    constants.keys = keys;
    const int columns = op.cache.value_dim() / shader::value_slices(op.cache.value_dim());
    const int key_bytes = op.cache.key_dim() * (keys + shader::kTilePadding) * shader::staged_bytes(constants.format);
    const int value_bytes = keys * (columns + shader::kTilePadding) * shader::staged_bytes(constants.second_format);
    return {.name = "attention_tiled",
            .constants = constants,
            .threads = simdgroups * kSimdWidth,
            .threadgroup_bytes = std::max(key_bytes, value_bytes)};
  }

  // The smallest tile is for keys so wide that the others may not fit.
  bool suits(const Op& op, const Attention& attention) const {
    return !op.is_decode() && 8 * simdgroups < std::max<int64_t>(2 * packed_queries(attention), 17) &&
           (keys > 8 || attention.cache.key_dim() > 256);
  }

  Work work(const Attention& op) const {
    const Extent extent = extent_of(op, 8 * simdgroups);
    const int slices = shader::value_slices(op.cache.value_dim());
    const double elements = op.cache.key_dim() * slices + op.cache.value_dim();  // Of one position.
    const double staging = (decode_instructions(op.cache.keys.dtype) + 24) * elements / 16;
    const double per_simdgroup = 10 * elements + 256 + (200.0 + op.cache.value_dim() / 4.0) * kSimdWidth / keys;
    return {.bytes = op.cost().bytes,
            .instructions = extent.tiles * extent.keys * (staging + simdgroups * per_simdgroup),
            .threads = extent.tiles * slices * simdgroups * kSimdWidth};
  }

  void launch(Builder& builder, const Attention& op) const {
    builder.dispatch(kernel(op),
                     {ceil_div(packed_queries(op), 8 * simdgroups),
                      int64_t{shader::value_slices(op.cache.value_dim())} * op.cache.kv_heads(), sequences(op)},
                     arguments_of(op),
                     {op.queries, op.cache.keys, op.cache.values, op.batch.sequences, op.batch.pages, op.sinks, op.mask,
                      op.gates, op.out});
  }
};

template <class Family>
void add(Registry<Builder>& registry, Pipelines& pipelines, std::string_view name,
         const std::vector<Parameter>& parameters) {
  const auto legal = [&pipelines](const Op& op, const Config& config) {
    const auto& attention = op.as<Attention>();
    const Family family{config[0], config[1]};
    return head_sizes_supported(attention.cache) && fits_int(attention.batch.max_kv_length) &&
           family.suits(op, attention) && pipelines.admits(family.kernel(attention));
  };
  const auto estimate = [](const Op& op, const Config& config) {
    return microseconds(Family{config[0], config[1]}.work(op.as<Attention>()));
  };
  registry.add({.op = Attention::kName, .name = name, .parameters = parameters, .legal = legal, .estimate = estimate},
               [](Builder& builder, const Op& op, const Config& config) {
                 Family{config[0], config[1]}.launch(builder, op.as<Attention>());
               });
}

}  // namespace

void add_attention_families(Registry<Builder>& registry, Pipelines& pipelines) {
  registry.add(
      {.op = RopeStore::kName,
       .name = "heads",
       .legal = [&pipelines](const Op& op,
                             const Config&) { return pipelines.admits(rope_store_kernel(op.as<RopeStore>())); }},
      [](Builder& builder, const Op& op, const Config&) { launch_rope_store(builder, op.as<RopeStore>()); });
  add<Vector>(registry, pipelines, "vector", {{"queries", {1, 2, 3, 4}}, {"keys", {8, 16, 32}}});
  add<Tiled>(registry, pipelines, "tiled", {{"simdgroups", {2, 4, 8}}, {"keys", {8, 16, 32}}});
}

}  // namespace temper::metal
