#include "ops/reduce.h"

#include "backends/metal/families/common.h"

namespace temper::metal {
namespace {

using shader::kThreadgroupThreads;

static_assert(shader::kReduceSum == static_cast<int>(ReduceKind::Sum) &&
              shader::kReduceMean == static_cast<int>(ReduceKind::Mean) &&
              shader::kReduceMin == static_cast<int>(ReduceKind::Min) &&
              shader::kReduceMax == static_cast<int>(ReduceKind::Max) &&
              shader::kReduceArgMin == static_cast<int>(ReduceKind::ArgMin) &&
              shader::kReduceArgMax == static_cast<int>(ReduceKind::ArgMax));

constexpr int kFoundBytes = 8;

// `lanes` threads share a result in the contiguous kernel, and take a result each in the strided one.
struct Reduction {
  Reduction(const Op& source, const Config& config)
      : op(source.as<Reduce>()), layout(op.layout()), lanes(config[0]), parts(config[1]) {}

  const Reduce& op;
  ReduceLayout layout;
  int lanes;
  int parts;

  int64_t results() const { return layout.kept.count(); }
  int64_t length() const { return layout.reduced.count(); }
  int sharers() const { return layout.is_contiguous() ? lanes : kThreadgroupThreads / lanes; }
  int64_t steps() const { return layout.is_contiguous() ? ceil_div(length(), 4) : length(); }

  int64_t threadgroups() const {
    return layout.is_contiguous() ? team_threadgroups(results(), lanes) : ceil_div(results(), lanes);
  }

  Kernel kernel() const {
    const shader::Constants constants{.format = format_of(op.x),
                                      .mode = static_cast<int32_t>(op.kind),
                                      .ragged = layout.reduced.strides[0] != 1 || layout.reduced.extents[0] % 4 != 0,
                                      .lanes = lanes};
    if (layout.is_contiguous()) return team_kernel("reduce_contiguous", constants);
    return {.name = "reduce_strided",
            .constants = constants,
            .threads = kThreadgroupThreads,
            .threadgroup_bytes = kThreadgroupThreads * kFoundBytes};
  }

  // A decode row's order of sums may not depend on the number of results.
  bool suits(const Op& source) const {
    if (parts > 1 && (source.is_decode() || steps() < 4 * sharers() * parts)) return false;
    if (!layout.is_contiguous()) return source.is_decode() ? lanes == 32 : lanes <= std::max<int64_t>(2 * results(), 2);
    return team_suits(source, lanes, steps()) && (parts == 1 || lanes == kThreadgroupThreads);
  }

  double estimate() const {
    const double threads = static_cast<double>(threadgroups() * parts) * kernel().threads;
    const double merging = layout.is_contiguous() ? reduce_instructions(lanes) : 8.0 * sharers();
    // Fewer than 32 neighbouring results may not use all of each cache line.
    const double waste = layout.is_contiguous() ? 1 : std::max(1.0, std::min<double>(results(), 32) / lanes);
    return microseconds({.bytes = op.cost().bytes * waste,
                         .instructions = threads * (16.0 * ceil_div(steps(), sharers() * parts) + merging),
                         .threads = threads,
                         .dispatches = parts > 1 ? 2 : 1});
  }

  void launch(Builder& builder) const {
    const shader::ReduceArguments arguments{.kept = axes_of(layout.kept),
                                            .reduced = axes_of(layout.reduced),
                                            .results = results(),
                                            .length = length(),
                                            .part_length = 4 * ceil_div(length(), 4 * parts),
                                            .parts = parts};
    const Temporary partials = parts > 1 ? builder.temporary(results() * parts * kFoundBytes) : Temporary{};
    builder.dispatch(kernel(), {threadgroups(), parts}, arguments, {op.x, partials, op.out});
    if (parts == 1) return;
    shader::Constants constants = kernel().constants;
    constants.lanes = shader::kSimdWidth;
    builder.barrier();
    builder.dispatch(team_kernel("reduce_parts", constants), {team_threadgroups(results(), constants.lanes)}, arguments,
                     {partials, op.out});
  }
};

void add(Registry<Builder>& registry, Pipelines& pipelines, bool contiguous, std::vector<int> lanes) {
  const auto legal = [&pipelines, contiguous](const Op& op, const Config& config) {
    const Reduction reduction(op, config);
    return reduction.layout.is_contiguous() == contiguous && reduction.suits(op) &&
           pipelines.admits(reduction.kernel());
  };
  registry.add({.op = Reduce::kName,
                .name = contiguous ? "contiguous" : "strided",
                .parameters = {{"lanes", std::move(lanes)}, {"parts", {1, 16, 256}}},
                .legal = legal,
                .estimate = [](const Op& op, const Config& config) { return Reduction(op, config).estimate(); }},
               [](Builder& builder, const Op& op, const Config& config) { Reduction(op, config).launch(builder); });
}

}  // namespace

void add_reduce_families(Registry<Builder>& registry, Pipelines& pipelines) {
  add(registry, pipelines, true, {2, 8, 32, 128, 512});
  add(registry, pipelines, false, {2, 8, 32, 128});
}

}  // namespace temper::metal
