// A tile is some queries of one sequence that share a KV head, taken row by row, so that they read its cache once.
// Keys are cut into splits at fixed positions; each split gives a softmax state, and those are merged in order.
//
// The tiled family gives a task a whole tile. The vector family, for a few rows and many keys, gives it one split of a
// tile, and merges in a second stage. Their arithmetic is the same.

#include "ops/attention.h"

#include <cmath>
#include <limits>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/kv_cache.h"

namespace temper::cpu {
namespace {

constexpr int kSplitPages = 8;
constexpr int kMaxTileQueries = 128;
constexpr int64_t kMaxStagingBytes = 64 << 20;

struct Tiling {
  bool split;
  int tile_queries;
  bool expand;
};

int64_t state_bytes(int value_dim) { return sizeof(SoftmaxState) + value_dim * sizeof(float); }
int64_t max_splits(const Attention& op) { return ceil_div(op.batch.max_kv_length, kSplitPages * kPageTokens); }

int64_t staging_bytes(const Attention& op) {
  return op.queries.rows() * op.heads() * max_splits(op) * state_bytes(op.cache.value_dim());
}

class AttentionLaunch {
 public:
  AttentionLaunch(Builder& builder, const Attention& op, const Tiling& tiling)
      : op_(op),
        tiling_(tiling),
        attend_(builder.kernels().attend),
        queries_(builder.ref<const float>(op.queries)),
        sequences_(builder.ref<const SequenceSpan>(op.batch.sequences)),
        pages_(builder.ref<const int32_t>(op.batch.pages)),
        sinks_(builder.ref<const float>(op.sinks)),
        mask_(builder.ref<const float>(op.mask)),
        gates_(builder.ref<const float>(op.gates)),
        out_(builder.ref<float>(op.out)),
        staging_(builder.staging(tiling.split ? staging_bytes(op) : 0)),
        keys_(builder, op.cache.keys),
        values_(builder, op.cache.values),
        heads_(op.heads()),
        kv_heads_(op.cache.kv_heads()),
        group_(heads_ / kv_heads_),
        state_bytes_(state_bytes(values_.dim)),
        split_bytes_(op.queries.rows() * heads_ * state_bytes_) {
    const int64_t most_tiles = op.queries.rows() * group_ / tiling.tile_queries + op.batch.sequences.rows();
    tiles_.reserve(most_tiles);
    if (tiling.split) pieces_.reserve(most_tiles * max_splits(op));
  }

  // Lists this step's work, which is the same for each KV head, and returns the number of tasks.
  int64_t begin() {
    tiles_.clear();
    pieces_.clear();
    for (const SequenceSpan& sequence : std::span(sequences_.get(), op_.batch.sequences.rows())) {
      // The later queries see more keys. They go first, so that the stage ends on small tasks.
      for (int first = round_up(sequence.row_count * group_, tiling_.tile_queries); first > 0;) {
        first -= tiling_.tile_queries;
        Tile tile{sequence, first, std::min(sequence.row_count * group_ - first, tiling_.tile_queries)};
        tile.first_page = op_.window > 0 ? std::max(0, position(tile, 0) + 1 - op_.window) / kPageTokens : 0;
        tile.end_page = position(tile, tile.count - 1) / kPageTokens + 1;
        for (int split = tile.first_split(); tiling_.split && split < tile.end_split(); ++split) {
          pieces_.push_back({static_cast<int>(tiles_.size()), split});
        }
        tiles_.push_back(tile);
      }
    }
    // Where no tile has two splits there is nothing to gain from a second stage.
    if (pieces_.size() == tiles_.size()) pieces_.clear();
    return kv_heads_ * (pieces_.empty() ? std::ssize(tiles_) : std::ssize(pieces_));
  }

  int64_t merge_tasks() const { return pieces_.empty() ? 0 : kv_heads_ * std::ssize(tiles_); }
  int64_t workspace_bytes() const { return layout().end; }

  void run(int64_t task, std::byte* workspace) const {
    if (pieces_.empty()) {
      run_tile(tiles_[task % tiles_.size()], static_cast<int>(task / tiles_.size()), workspace);
      return;
    }
    const auto [index, split] = pieces_[task % pieces_.size()];
    const Tile& tile = tiles_[index];
    const auto kv_head = static_cast<int>(task / pieces_.size());
    AttentionQuery queries[kMaxTileQueries];
    load_queries(tile, kv_head, workspace, queries);
    for (int i = 0; i < tile.count; ++i) queries[i].state = staged(split, head_row(tile, kv_head, i));
    attend(tile, kv_head, split, queries, workspace);
  }

  void merge_staged(int64_t task, std::byte* workspace) const {
    const Tile& tile = tiles_[task % tiles_.size()];
    const auto kv_head = static_cast<int>(task / tiles_.size());
    SoftmaxState* total = state(workspace, 0);
    for (int i = 0; i < tile.count; ++i) {
      const int64_t row = head_row(tile, kv_head, i);
      start(total, row);
      for (int split = tile.first_split(); split < tile.end_split(); ++split) merge(total, staged(split, row));
      finish(total, row);
    }
  }

 private:
  struct Tile {
    SequenceSpan sequence;
    int first;  // Among the sequence's queries for one KV head.
    int count;
    int first_page = 0;
    int end_page = 0;

    int first_split() const { return first_page / kSplitPages; }
    int end_split() const { return ceil_div(end_page, kSplitPages); }
  };

  struct Piece {
    int tile;
    int split;
  };

  // Offsets in a workspace. It starts with two states for each query: its total, and one split's.
  struct Layout {
    int64_t queries;
    int64_t scores;
    int64_t expanded;
    int64_t end;
  };

  Layout layout() const {
    constexpr int64_t kFloat = sizeof(float);
    const int64_t queries = 2 * tiling_.tile_queries * state_bytes_;
    const int64_t scores = queries + tiling_.tile_queries * keys_.dim * kFloat;
    const int64_t expanded = scores + tiling_.tile_queries * kPageTokens * kFloat;
    const int64_t rows = kPageTokens + (op_.cache.is_latent() ? tiling_.tile_queries : 0);
    return {queries, scores, expanded, expanded + rows * std::max(keys_.dim, values_.dim) * kFloat};
  }

  int position(const Tile& tile, int query) const {
    if (op_.mask) return tile.sequence.kv_length - 1;
    return tile.sequence.kv_length - tile.sequence.row_count + (tile.first + query) / group_;
  }

  // The query's index in [rows, heads].
  int64_t head_row(const Tile& tile, int kv_head, int query) const {
    const int index = tile.first + query;
    return int64_t{tile.sequence.first_row + index / group_} * heads_ + kv_head * group_ + index % group_;
  }

  SoftmaxState* state(std::byte* states, int64_t index) const {
    return reinterpret_cast<SoftmaxState*>(states + index * state_bytes_);
  }

  SoftmaxState* staged(int split, int64_t row) const { return state(staging_.at(split * split_bytes_), row); }
  static float* sums(SoftmaxState* state) { return reinterpret_cast<float*>(state + 1); }

  void load_queries(const Tile& tile, int kv_head, std::byte* workspace, AttentionQuery* queries) const {
    auto* scaled = reinterpret_cast<float*>(workspace + layout().queries);
    for (int i = 0; i < tile.count; ++i, scaled += keys_.dim) {
      const int64_t row = head_row(tile, kv_head, i);
      const float* query = queries_.at(row * keys_.dim);
      const float* mask = op_.mask ? mask_.at(row / heads_ * op_.mask.row_stride) : nullptr;
      std::transform(query, query + keys_.dim, scaled, [scale = op_.scale](float value) { return value * scale; });
      queries[i] = {scaled, position(tile, i), mask, state(workspace, tiling_.tile_queries + i)};
    }
  }

  void attend(const Tile& tile, int kv_head, int split, const AttentionQuery* queries, std::byte* workspace) const {
    attend_({.keys = keys_.head(kv_head),
             .values = values_.head(kv_head),
             .pages = pages_.at(tile.sequence.first_page),
             .first_page = std::max(tile.first_page, split * kSplitPages),
             .end_page = std::min(tile.end_page, (split + 1) * kSplitPages),
             .queries = queries,
             .query_count = tile.count,
             .window = op_.window,
             .softcap = op_.softcap,
             .expand = tiling_.expand,
             .scores = reinterpret_cast<float*>(workspace + layout().scores),
             .expanded = reinterpret_cast<float*>(workspace + layout().expanded)});
  }

  void run_tile(const Tile& tile, int kv_head, std::byte* workspace) const {
    AttentionQuery queries[kMaxTileQueries];
    load_queries(tile, kv_head, workspace, queries);
    for (int i = 0; i < tile.count; ++i) start(state(workspace, i), head_row(tile, kv_head, i));
    for (int split = tile.first_split(); split < tile.end_split(); ++split) {
      attend(tile, kv_head, split, queries, workspace);
      for (int i = 0; i < tile.count; ++i) merge(state(workspace, i), queries[i].state);
    }
    for (int i = 0; i < tile.count; ++i) finish(state(workspace, i), head_row(tile, kv_head, i));
  }

  // A sink is a key with a score and no value.
  void start(SoftmaxState* total, int64_t row) const {
    *total = op_.sinks ? SoftmaxState{*sinks_.at(row % heads_), 1}
                       : SoftmaxState{-std::numeric_limits<float>::infinity(), 0};
    std::fill_n(sums(total), values_.dim, 0.0F);
  }

  void merge(SoftmaxState* total, SoftmaxState* part) const {
    if (part->total == 0) return;
    const float largest = std::max(total->largest, part->largest);
    const float kept = std::exp(total->largest - largest);
    const float added = std::exp(part->largest - largest);
    *total = {largest, total->total * kept + part->total * added};
    std::transform(sums(total), sums(total) + values_.dim, sums(part), sums(total),
                   [=](float old, float more) { return old * kept + more * added; });
  }

  void finish(SoftmaxState* total, int64_t row) const {
    const float inverse = total->total == 0 ? 0 : 1 / total->total;
    float* out = out_.at(row * values_.dim);
    std::transform(sums(total), sums(total) + values_.dim, out, [=](float sum) { return sum * inverse; });
    if (!op_.gates) return;
    const float* gates = gates_.at(row / heads_ * op_.gates.row_stride + (2 * (row % heads_) + 1) * values_.dim);
    for (int i = 0; i < values_.dim; ++i) out[i] /= 1 + std::exp(-gates[i]);
  }

  Attention op_;
  Tiling tiling_;
  void (*attend_)(const AttentionArgs&);
  Ref<const float> queries_;
  Ref<const SequenceSpan> sequences_;
  Ref<const int32_t> pages_;
  Ref<const float> sinks_;
  Ref<const float> mask_;
  Ref<const float> gates_;
  Ref<float> out_;
  Ref<std::byte> staging_;  // States, [splits][rows][heads].
  CacheHalf keys_;
  CacheHalf values_;
  int heads_;
  int kv_heads_;
  int group_;
  int64_t state_bytes_;
  int64_t split_bytes_;
  std::vector<Tile> tiles_;
  std::vector<Piece> pieces_;
};

void record(Builder& builder, const Attention& op, const Tiling& tiling) {
  require_supported(op.cache);
  const auto launch = std::make_shared<AttentionLaunch>(builder, op, tiling);
  builder.add_stage([launch] { return launch->begin(); }, launch->workspace_bytes(),
                    [launch](int64_t task, std::byte* workspace) { launch->run(task, workspace); });
  if (!tiling.split) return;
  builder.add_stage([launch] { return launch->merge_tasks(); }, launch->workspace_bytes(),
                    [launch](int64_t task, std::byte* workspace) { launch->merge_staged(task, workspace); });
}

bool is_legal(const Attention& op, const Tiling& tiling) {
  const bool has_halves =
      !op.cache.is_latent() && (op.cache.keys.dtype == DType::F16 || op.cache.values.dtype == DType::F16);
  return (tiling.expand || has_halves) && (!tiling.split || staging_bytes(op) <= kMaxStagingBytes);
}

// Counts vector instructions for each vector of the cache that a tile reads.
double estimate(const Machine& machine, const Attention& op, const Tiling& tiling) {
  const int64_t rows = op.queries.rows();
  const int64_t sequence_rows = std::min(op.batch.max_sequence_rows, rows);
  const int64_t queries = sequence_rows * op.heads() / op.cache.kv_heads();
  const int64_t tile_queries = std::min<int64_t>(queries, tiling.tile_queries);
  if (tile_queries == 0) return 0;
  const double tiles =
      static_cast<double>(rows) / sequence_rows * op.cache.kv_heads() * ceil_div(queries, tile_queries);
  const double keys = op.window > 0 ? std::min<int64_t>(op.window, op.batch.max_kv_length) : op.batch.max_kv_length;
  const double channels = op.cache.key_dim() + op.cache.value_dim();
  const double convert = tiling.expand ? 4 : 1.5 * ceil_div(tile_queries, 4);
  const double compute_time =
      channels / machine.kernels->lanes * (tile_queries + convert) / Machine::kVectorOpsPerMicrosecond;
  const double memory_time = op.cache.position_bytes() / (op.cache.kv_heads() * Machine::kBytesPerMicrosecond);
  const double time = tiles * keys * (compute_time + memory_time / 2);
  if (!tiling.split) return machine.stage_time(tiles, time);
  return machine.stage_time(tiles * std::ceil(keys / (kSplitPages * kPageTokens)), time) +
         machine.stage_time(tiles, 2 * staging_bytes(op) / Machine::kBytesPerMicrosecond);
}

}  // namespace

void add_attention(Registry<Builder>& registry, const Machine& machine) {
  const auto add = [&](std::string_view name, bool split, std::vector<int> tile_queries) {
    const auto tiling = [split](const Config& config) { return Tiling{split, config[0], config[1] != 0}; };
    registry.add(
        {.op = Attention::kName,
         .name = name,
         .parameters = {{"tile_queries", std::move(tile_queries)}, {"expand", {0, 1}}},
         .legal = [=](const Op& op, const Config& config) { return is_legal(op.as<Attention>(), tiling(config)); },
         .estimate = [=](const Op& op,
                         const Config& config) { return estimate(machine, op.as<Attention>(), tiling(config)); }},
        [=](Builder& builder, const Op& op, const Config& config) {
          record(builder, op.as<Attention>(), tiling(config));
        });
  };
  add("vector", true, {16, kMaxTileQueries});
  add("tiled", false, {16, 64, kMaxTileQueries});
}

}  // namespace temper::cpu
