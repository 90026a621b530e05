// Flash attention, a page at a time. For scores each lane owns a key, and for results a channel of the values, so a
// query's arithmetic is the same whichever queries it is grouped with. A page that a query cannot see leaves its state
// exactly as it was.
//
// A latent cache lies row by row, and each page is converted once for both products. There, for scores, each lane owns
// a query: all heads share the page, so there are enough of them.

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/kv_pages.h"
#include "ops/kv_cache.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

constexpr int kGroupQueries = 4;

// A few queries at one page.
struct Group {
  const AttentionQuery* queries;
  float* scores;  // [queries][kPageTokens]
  int cells;      // That the last of them can see.
  const std::byte* page;
  int dim;
  int row_stride;          // Of values, in elements.
  const std::byte* ahead;  // The page to be read next, which is fetched meanwhile.
};

TEMPER_FORCE_INLINE float* weighted_sums(const AttentionQuery& query) {
  return reinterpret_cast<float*>(query.state + 1);
}

struct Score {
  // Scores for the keys from `cell` on.
  template <class Elements, int Queries, int Vectors>
  TEMPER_FORCE_INLINE static void tile(const Group& group, int cell) {
    constexpr int kStepBytes = Elements::kBytes * kLanes;
    const int64_t panel_bytes = group.dim * kStepBytes;
    const std::byte* keys = group.page + cell / kLanes * panel_bytes;
    const std::byte* ahead = group.ahead + cell / kLanes * panel_bytes;
    FloatTile<Queries, Vectors> sums;
#pragma GCC unroll 2
    for (int64_t i = 0; i < group.dim; ++i, keys += kStepBytes, ahead += Vectors * kStepBytes) {
      if (Elements::kBytes == 2) prefetch(ahead, Vectors * kStepBytes);
      sums.add_product([&](int query) { return group.queries[query].scaled[i]; },
                       [&](int v) { return Elements::read(keys + v * panel_bytes); });
    }
    sums.write([&](int query) { return group.scores + query * kPageTokens + cell; });
  }

  static int width(const Group& group) { return group.cells; }
};

struct Weigh {
  // Adds weighted values, for the channels from `channel` on.
  template <class Elements, int Queries, int Vectors>
  TEMPER_FORCE_INLINE static void tile(const Group& group, int channel) {
    constexpr int kStepBytes = Elements::kBytes * kLanes;
    const auto start = [&](int query) { return weighted_sums(group.queries[query]) + channel; };
    const std::byte* values = group.page + channel * Elements::kBytes;
    const std::byte* ahead = group.ahead + channel * Elements::kBytes * kPageTokens;
    FloatTile<Queries, Vectors> sums;
    sums.read(start);
#pragma GCC unroll 2
    for (int64_t cell = 0; cell < group.cells; ++cell, values += group.row_stride * Elements::kBytes) {
      if (Elements::kBytes == 2) prefetch(ahead + cell * Vectors * kStepBytes, Vectors * kStepBytes);
      sums.add_product([&](int query) { return group.scores[query * kPageTokens + cell]; },
                       [&](int v) { return Elements::read(values + v * kStepBytes); });
    }
    sums.write(start);
  }

  static int width(const Group& group) { return group.dim; }
};

// Covers the width with as many independent sums as hide a multiplication's latency, and the rest by sixteens.
template <class Pass, class Elements, int Queries>
void sweep(const Group& group) {
  constexpr int kVectors = Queries <= 2 || kRegisters > 16 ? 4 : 2;
  const int width = Pass::width(group);
  int first = 0;
  for (; first + kVectors * kLanes <= width; first += kVectors * kLanes) {
    Pass::template tile<Elements, Queries, kVectors>(group, first);
  }
  constexpr int kNarrow = min(kVectors, 16 / kLanes);
  for (; first < width; first += kNarrow * kLanes) Pass::template tile<Elements, Queries, kNarrow>(group, first);
}

template <class Pass, class Elements>
constexpr void (*kSweeps[kGroupQueries])(const Group&) = {sweep<Pass, Elements, 1>, sweep<Pass, Elements, 2>,
                                                          sweep<Pass, Elements, 3>, sweep<Pass, Elements, 4>};

int cells_seen(const AttentionArgs& args, int query, int page) {
  return min(args.queries[query].position + 1 - page * kPageTokens, kPageTokens);
}

// Runs one of the two products for every query that sees any of the page.
template <class Pass, class Elements>
void sweep_queries(const AttentionArgs& args, Group group, int page) {
  for (int first = 0; first < args.query_count; first += kGroupQueries) {
    const int count = min(args.query_count - first, kGroupQueries);
    group.queries = args.queries + first;
    group.scores = args.scores + first * kPageTokens;
    group.cells = cells_seen(args, first + count - 1, page);
    if (group.cells > 0) kSweeps<Pass, Elements>[count - 1](group);
  }
}

template <class Pass>
void run_pass(const AttentionArgs& args, const HeadCache& cache, int page, const std::byte* ahead) {
  Group group{.page = cache.first_page + args.pages[page] * cache.page_stride,
              .dim = cache.dim,
              .row_stride = cache.dim,
              .ahead = ahead};
  const bool as_halves = cache.dtype == DType::F16 && !args.expand;
  if (!as_halves && cache.dtype != DType::F32) {
    const int cells = (cells_seen(args, args.query_count - 1, page) + kLanes - 1) / kLanes * kLanes;
    page_expander(cache.dtype, &cache == &args.keys)(group.page, cells * cache.dim, ahead, args.expanded);
    group.page = reinterpret_cast<const std::byte*>(args.expanded);
  }
  (as_halves ? sweep_queries<Pass, F16Elements> : sweep_queries<Pass, F32Elements>)(args, group, page);
}

// Turns a query's scores for one page into weights, and brings its state to the same maximum.
void soften(const AttentionArgs& args, const AttentionQuery& query, int page, float* scores) {
  const int last = query.position - page * kPageTokens;
  const int first = args.window > 0 ? last + 1 - args.window : 0;
  if (args.softcap > 0) {
    for (int i = 0; i < kPageTokens; i += kLanes) {
      store(scores + i, tanh(load<F32>(scores + i) / args.softcap) * args.softcap);
    }
  }
  if (query.mask != nullptr) {
    const float* mask = query.mask + page * kPageTokens;
    for (int i = 0; i < min(last + 1, kPageTokens); ++i) scores[i] += mask[i];
  }
  if (first > 0 || last < kPageTokens - 1) {
    for (int i = 0; i < kPageTokens; i += kLanes) {
      const I32 cell = lane_indices() + i;
      store(scores + i, ((cell >= first) & (cell <= last)) ? load<F32>(scores + i) : splat(-kInfinity));
    }
  }

  SoftmaxState& state = *query.state;
  F32 maxima = splat(state.largest);
  TEMPER_UNROLL
  for (int i = 0; i < kPageTokens; i += kLanes) maxima = max(load<F32>(scores + i), maxima);
  const float largest = max_lanes(maxima);
  if (largest > state.largest && state.total != 0) {
    const F32 decay = exp(splat(state.largest - largest));
    float* sums = weighted_sums(query);
    for (int i = 0; i < args.values.dim; i += kLanes) store(sums + i, load<F32>(sums + i) * decay);
    state.total *= decay[0];
  }
  state.largest = largest;

  const float shift = largest > -kInfinity ? largest : 0;
  F32 totals = {};
  for (int i = 0; i < kPageTokens; i += kLanes) {
    const F32 weights = exp(load<F32>(scores + i) - shift);
    store(scores + i, weights);
    totals += weights;
  }
  state.total += sum_lanes(totals);
}

constexpr int kPanelQueries = 16;
constexpr int kPanelVectors = kPanelQueries / kLanes;

// To panels of [key_dim][kPanelQueries]. Spare lanes repeat the last query.
void transpose_queries(const AttentionArgs& args, float* panels) {
  for (int first = 0; first < args.query_count; first += kPanelQueries, panels += args.keys.dim * kPanelQueries) {
    for (int lane = 0; lane < kPanelQueries; ++lane) {
      const float* query = args.queries[min(first + lane, args.query_count - 1)].scaled;
      for (int i = 0; i < args.keys.dim; ++i) panels[i * kPanelQueries + lane] = query[i];
    }
  }
}

// For one panel of queries, from `first`.
void score_entries(const AttentionArgs& args, const float* entries, const float* panel, int first, int page) {
  constexpr int kCells = 8 / kPanelVectors;
  const int64_t dim = args.keys.dim;
  const int count = min(args.query_count - first, kPanelQueries);
  const int cells = cells_seen(args, first + count - 1, page);
  for (int cell = 0; cell < cells; cell += kCells, entries += kCells * dim) {
    FloatTile<kCells, kPanelVectors> tile;
#pragma GCC unroll 2
    for (int64_t i = 0; i < dim; ++i) {
      tile.add_product([&](int row) { return entries[row * dim + i]; },
                       [&](int v) { return load<F32>(panel + i * kPanelQueries + v * kLanes); });
    }
    float sums[kCells][kPanelQueries];
    tile.write([&](int row) { return sums[row]; });
    for (int query = 0; query < count; ++query) {
      for (int row = 0; row < kCells; ++row) args.scores[(first + query) * kPageTokens + cell + row] = sums[row][query];
    }
  }
}

const std::byte* page_address(const AttentionArgs& args, const HeadCache& cache, int page) {
  return cache.first_page + args.pages[min(page, args.end_page - 1)] * cache.page_stride;
}

void soften_all(const AttentionArgs& args, int page) {
  for (int query = 0; query < args.query_count; ++query) {
    soften(args, args.queries[query], page, args.scores + query * kPageTokens);
  }
}

void attend_to_latents(const AttentionArgs& args) {
  const int dim = args.keys.dim;
  float* panels = args.expanded + kPageTokens * dim;
  transpose_queries(args, panels);
  for (int page = args.first_page; page < args.end_page; ++page) {
    const std::byte* entries = page_address(args, args.keys, page);
    if (args.keys.dtype != DType::F32) {
      const int cells = (cells_seen(args, args.query_count - 1, page) + 7) / 8 * 8;
      page_expander(args.keys.dtype, false)(entries, cells * dim, page_address(args, args.keys, page + 1),
                                            args.expanded);
      entries = reinterpret_cast<const std::byte*>(args.expanded);
    }
    for (int first = 0; first < args.query_count; first += kPanelQueries) {
      score_entries(args, reinterpret_cast<const float*>(entries), panels + first * dim, first, page);
    }
    soften_all(args, page);
    sweep_queries<Weigh, F32Elements>(
        args, {.page = entries, .dim = args.values.dim, .row_stride = dim, .ahead = entries}, page);
  }
}

}  // namespace

void attend(const AttentionArgs& args) {
  for (int query = 0; query < args.query_count; ++query) {
    *args.queries[query].state = {.largest = -kInfinity, .total = 0};
    std::memset(weighted_sums(args.queries[query]), 0, args.values.dim * sizeof(float));
  }
  if (args.values.first_page == args.keys.first_page) return attend_to_latents(args);
  for (int page = args.first_page; page < args.end_page; ++page) {
    run_pass<Score>(args, args.keys, page, page_address(args, args.values, page));
    soften_all(args, page);
    run_pass<Weigh>(args, args.values, page, page_address(args, args.keys, page + 1));
  }
}

}  // namespace temper::cpu::TEMPER_ISA
