// A task owns some results, and one split of their elements. With several splits it leaves partial results, which a
// second stage combines in order.

#include "ops/reduce.h"

#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/float_tensor.h"

namespace temper::cpu {
namespace {

constexpr int64_t kMaxTaskResults = 1024;
constexpr int64_t kContiguousTaskElements = 16384;

// A short row costs more than its elements, so even a small problem makes several tasks, each with a line of results.
int64_t contiguous_task_results(int64_t results, int64_t length) {
  return std::min({ceil_div(kContiguousTaskElements, length), kMaxTaskResults, round_up(ceil_div(results, 16), 16)});
}

struct Tiling {
  Tiling(const Reduce& op, const Config& config)
      : layout(op.layout()),
        results(layout.kept.count()),
        length(layout.reduced.count()),
        split_length(ceil_div(length, config[0])),
        splits(ceil_div(length, split_length)),
        span(layout.is_contiguous() ? results : layout.kept.extents[0]),
        task_results(layout.is_contiguous() ? contiguous_task_results(results, split_length) : config[1]),
        span_tiles(ceil_div(span, task_results)),
        tiles(results / span * span_tiles) {}

  ReduceLayout layout;
  int64_t results;
  int64_t length;
  int64_t split_length;
  int64_t splits;
  int64_t span;  // A tile stays within a span of results: strided ones must be neighbours in memory.
  int64_t task_results;
  int64_t span_tiles;
  int64_t tiles;
};

class ReduceLaunch {
 public:
  ReduceLaunch(Builder& builder, const Reduce& op, const Tiling& tiling)
      : kernels_(builder.kernels().tensors),
        tiling_(tiling),
        sums_(op.kind == ReduceKind::Sum || op.kind == ReduceKind::Mean),
        gives_index_(op.gives_index()),
        sign_(op.kind == ReduceKind::Min || op.kind == ReduceKind::ArgMin ? -1 : 1),
        factor_(op.kind == ReduceKind::Mean ? static_cast<float>(1.0 / tiling.length) : sign_),
        x_(builder, op.x),
        out_(builder, op.out),
        staging_(builder.staging(tiling.splits > 1 ? tiling.splits * tiling.results * int64_t{sizeof(Partial)} : 0)) {}

  struct Results {
    std::array<float, kMaxTaskResults> values;
    std::array<int32_t, kMaxTaskResults> indices;
  };

  void reduce(int64_t task, Results& results) const {
    const auto [first, count] = tile(task % tiling_.tiles);
    const int64_t split = task / tiling_.tiles;
    clear(results, count);
    if (tiling_.layout.is_contiguous()) {
      for (int64_t i = 0; i < count; ++i) {
        Partial partial{results.values[i], 0};
        for_each_run(first + i, split, [&](const ReduceArgs& args) { kernels_->reduce_contiguous(args, partial); });
        results.values[i] = partial.value;
        results.indices[i] = partial.index;
      }
    } else {
      const PartialColumns columns{count, tiling_.layout.reduced.strides[0], results.values.data(),
                                   results.indices.data()};
      for_each_run(first, split, [&](const ReduceArgs& args) { kernels_->reduce_strided(args, columns); });
    }
    if (tiling_.splits == 1) return write(results, first, count);
    for (int64_t i = 0; i < count; ++i) partials(split)[first + i] = {results.values[i], results.indices[i]};
  }

  void combine(int64_t task, Results& results) const {
    const auto [first, count] = tile(task);
    clear(results, count);
    for (int64_t split = 0; split < tiling_.splits; ++split) {
      for (int64_t i = 0; i < count; ++i) {
        const Partial next = partials(split)[first + i];
        float& value = results.values[i];
        if (sums_) {
          value += next.value;
        } else if (!(next.value <= value) && !std::isnan(value)) {
          value = next.value;
          results.indices[i] = next.index;
        }
      }
    }
    write(results, first, count);
  }

 private:
  // Its first result, and how many it has.
  std::pair<int64_t, int64_t> tile(int64_t index) const {
    const int64_t within = index % tiling_.span_tiles * tiling_.task_results;
    return {index / tiling_.span_tiles * tiling_.span + within, std::min(tiling_.task_results, tiling_.span - within)};
  }

  Partial* partials(int64_t split) const {
    return reinterpret_cast<Partial*>(staging_.get()) + split * tiling_.results;
  }

  void clear(Results& results, int64_t count) const {
    std::fill_n(results.values.begin(), round_up(count, 16), sums_ ? 0 : -std::numeric_limits<float>::infinity());
    std::fill_n(results.indices.begin(), round_up(count, 16), 0);
  }

  // Over the parts of a split that each lie along the innermost reduced axis.
  void for_each_run(int64_t result, int64_t split, const auto& use) const {
    const AxisMap& reduced = tiling_.layout.reduced;
    const int64_t start = tiling_.layout.kept.offset(result);
    const int64_t end = std::min((split + 1) * tiling_.split_length, tiling_.length);
    for (int64_t index = split * tiling_.split_length; index < end;) {
      const int64_t stop = reduced.rank > 1 ? std::min(round_up(index + 1, reduced.extents[0]), end) : end;
      use(ReduceArgs{x_.run(start + reduced.offset(index)), stop - index, static_cast<int32_t>(index), sums_, sign_});
      index = stop;
    }
  }

  void write(const Results& results, int64_t first, int64_t count) const {
    if (gives_index_) {
      std::copy_n(results.indices.begin(), count, reinterpret_cast<int32_t*>(out_.at(first)));
    } else {
      kernels_->narrow(results.values.data(), count, factor_, 0, out_.dtype(), out_.at(first));
    }
  }

  const TensorKernels* kernels_;
  Tiling tiling_;
  bool sums_;
  bool gives_index_;
  float sign_;
  float factor_;
  FloatTensor x_;
  FloatTensor out_;
  Ref<std::byte> staging_;
};

void record(Builder& builder, const Op& op, const Config& config) {
  using Results = ReduceLaunch::Results;
  const Tiling tiling(op.as<Reduce>(), config);
  const ReduceLaunch launch(builder, op.as<Reduce>(), tiling);
  builder.add_stage(tiling.tiles * tiling.splits, sizeof(Results),
                    [launch](int64_t task, std::byte* workspace) { launch.reduce(task, *new (workspace) Results); });
  if (tiling.splits == 1) return;
  builder.add_stage(tiling.tiles, sizeof(Results),
                    [launch](int64_t task, std::byte* workspace) { launch.combine(task, *new (workspace) Results); });
}

// Short runs of memory come slowly, and partial results cost a few nanoseconds each.
double estimate(const Machine& machine, const Op& op, const Config& config) {
  const Tiling tiling(op.as<Reduce>(), config);
  const double run = tiling.layout.is_contiguous() ? tiling.split_length : std::min(tiling.task_results, tiling.span);
  const double reading = op.cost().bytes / Machine::kBytesPerMicrosecond * (1 + 64 / run);
  const double combining =
      tiling.splits > 1 ? 1 + machine.stage_time(tiling.tiles, 2e-3 * tiling.splits * tiling.results) : 0;
  return machine.stage_time(tiling.tiles * tiling.splits, reading) + combining;
}

}  // namespace

void add_reduce(Registry<Builder>& registry, const Machine& machine) {
  const auto add = [&](std::string_view name, bool contiguous, std::vector<Parameter> parameters) {
    registry.add({.op = Reduce::kName,
                  .name = name,
                  .version = 3,
                  .parameters = std::move(parameters),
                  .legal =
                      [=](const Op& op, const Config& config) {
                        const ReduceLayout layout = op.as<Reduce>().layout();
                        return layout.is_contiguous() == contiguous && (config[0] - 1) * 16 < layout.reduced.count();
                      },
                  .estimate = [=](const Op& op, const Config& config) { return estimate(machine, op, config); }},
                 record);
  };
  add("contiguous", true, {{"splits", {1, 8, 64}}});
  add("strided", false, {{"splits", {1, 8, 64}}, {"task_results", {128, kMaxTaskResults}}});
}

}  // namespace temper::cpu
