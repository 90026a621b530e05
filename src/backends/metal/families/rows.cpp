// Operators that take each row by itself: Gather, Scatter, Gate, Norm, Softmax and Sample.

#include "backends/metal/families/common.h"
#include "ops/gate.h"
#include "ops/gather.h"
#include "ops/norm.h"
#include "ops/sample.h"
#include "ops/scatter.h"
#include "ops/softmax.h"

namespace temper::metal {
namespace {

// Teams that each walk `steps` loads, `passes` times, and reduce after each pass.
Work row_work(const Op& op, int64_t teams, int lanes, int64_t steps, int passes) {
  const double threads = static_cast<double>(teams) * lanes;
  return {.bytes = op.cost().bytes,
          .instructions = threads * passes * (24.0 * ceil_div(steps, lanes) + reduce_instructions(lanes)),
          .threads = threads};
}

void add_gather(Registry<Builder>& registry) {
  const auto legal = [](const Op& op, const Config&) { return fits_int(op.as<Gather>().table.columns()); };
  registry.add(
      {.op = Gather::kName, .name = "groups", .legal = legal}, [](Builder& builder, const Op& op, const Config&) {
        const auto& [table, indices, out] = op.as<Gather>();
        const int64_t width = table.columns();
        constexpr int kThreads = 64;
        builder.dispatch(
            {.name = "gather_rows",
             .constants = {.format = format_of(table), .ragged = width % 16 != 0},
             .threads = kThreads},
            {ceil_div(width, 16 * kThreads), out.rows()},
            shader::GatherArguments{.row_bytes = size_bytes(table.dtype, width), .width = static_cast<int32_t>(width)},
            {table, indices, out});
      });
}

void add_scatter(Registry<Builder>& registry) {
  const auto legal = [](const Op& op, const Config&) { return fits_int(op.as<Scatter>().x.columns()); };
  registry.add(
      {.op = Scatter::kName, .name = "elements", .legal = legal}, [](Builder& builder, const Op& op, const Config&) {
        const auto& [x, indices, out] = op.as<Scatter>();
        builder.dispatch({.name = "scatter_rows", .threads = shader::kThreadgroupThreads},
                         {ceil_div(x.columns(), shader::kThreadgroupThreads), x.rows()},
                         shader::ScatterArguments{.width = static_cast<int32_t>(x.columns())}, {x, indices, out});
      });
}

void launch_gate(Builder& builder, const Op& op, const Config& /*config*/) {
  const auto& [x, input, weight, out] = op.as<Gate>();
  const shader::GateArguments arguments{
      .rows = x.rows(), .inputs = static_cast<int32_t>(input.columns()), .width = static_cast<int32_t>(x.columns())};
  const int lanes = decode_lanes(arguments.inputs);  // Wide, since the team's few loads are a step's whole wait.
  const bool ragged = arguments.inputs % 4 != 0 || arguments.width % 4 != 0;
  builder.dispatch(team_kernel("gate_rows", {.ragged = ragged, .lanes = lanes}), {team_threadgroups(x.rows(), lanes)},
                   arguments, {x, input, weight, out});
}

void add_gate(Registry<Builder>& registry) {
  const auto legal = [](const Op& op, const Config&) {
    return fits_int(op.as<Gate>().x.columns()) && fits_int(op.as<Gate>().input.columns());
  };
  registry.add({.op = Gate::kName, .name = "teams", .legal = legal}, launch_gate);
}

Kernel norm_kernel(const Norm& op, int lanes) {
  return team_kernel("norm_rows", {.mode = op.kind == NormKind::Layer ? shader::kNormLayer : shader::kNormRms,
                                   .ragged = op.x.columns() % 4 != 0,
                                   .lanes = lanes});
}

void add_norm(Registry<Builder>& registry, Pipelines& pipelines) {
  const auto legal = [&pipelines](const Op& op, const Config& config) {
    const auto& norm = op.as<Norm>();
    return fits_int(norm.x.columns()) && team_suits(op, config[0], ceil_div(norm.x.columns(), 4)) &&
           pipelines.admits(norm_kernel(norm, config[0]));
  };
  const auto estimate = [](const Op& op, const Config& config) {
    const Value& x = op.as<Norm>().x;
    return microseconds(row_work(op, x.rows(), config[0], ceil_div(x.columns(), 4), 2));
  };
  registry.add({.op = Norm::kName,
                .name = "teams",
                .parameters = {{"lanes", {8, 32, 128, 512}}},
                .legal = legal,
                .estimate = estimate},
               [](Builder& builder, const Op& op, const Config& config) {
                 const auto& norm = op.as<Norm>();
                 const shader::NormArguments arguments{.rows = norm.x.rows(),
                                                       .x_stride = norm.x.row_stride,
                                                       .width = static_cast<int32_t>(norm.x.columns()),
                                                       .has_bias = static_cast<bool>(norm.bias),
                                                       .epsilon = norm.epsilon};
                 builder.dispatch(norm_kernel(norm, config[0]), {team_threadgroups(norm.x.rows(), config[0])},
                                  arguments, {norm.x, norm.gain, norm.bias, norm.out});
               });
}

Kernel softmax_kernel(const Softmax& op, int lanes, shader::SoftmaxMode mode) {
  return team_kernel("softmax_rows", {.format = format_of(op.x),
                                      .second_format = format_of(op.mask),
                                      .mode = mode,
                                      .ragged = op.x.columns() % 4 != 0,
                                      .lanes = lanes});
}

void launch_softmax(Builder& builder, const Softmax& op, int lanes, int parts) {
  const shader::SoftmaxArguments arguments{.rows = op.x.rows(),
                                           .mask_rows = op.mask ? op.mask.rows() : 0,
                                           .width = op.x.columns(),
                                           .part_width = 4 * ceil_div(op.x.columns(), 4 * parts),
                                           .parts = parts,
                                           .logarithm = op.log,
                                           .scale = op.scale};
  const Temporary measures = parts > 1 ? builder.temporary(op.x.rows() * parts * 8) : Temporary{};
  const auto pass = [&](shader::SoftmaxMode mode) {
    builder.dispatch(softmax_kernel(op, lanes, mode), {team_threadgroups(op.x.rows(), lanes), parts}, arguments,
                     {op.x, op.mask, measures, op.out});
  };
  if (parts == 1) return pass(shader::kSoftmaxWhole);
  pass(shader::kSoftmaxMeasure);
  builder.barrier();
  pass(shader::kSoftmaxFinish);
}

void add_softmax(Registry<Builder>& registry, Pipelines& pipelines) {
  const auto legal = [&pipelines](const Op& op, const Config& config) {
    const auto& softmax = op.as<Softmax>();
    const int lanes = config[0];
    const int parts = config[1];
    const int64_t steps = ceil_div(softmax.x.columns(), 4);
    if (parts > 1) return !op.is_decode() && lanes == shader::kThreadgroupThreads && steps >= lanes * parts;
    return team_suits(op, lanes, steps) && pipelines.admits(softmax_kernel(softmax, lanes, shader::kSoftmaxWhole));
  };
  const auto estimate = [](const Op& op, const Config& config) {
    const Value& x = op.as<Softmax>().x;
    Work work = row_work(op, x.rows() * config[1], config[0], ceil_div(x.columns(), 4 * config[1]), 4);
    work.dispatches = config[1] > 1 ? 2 : 1;
    return microseconds(work);
  };
  registry.add({.op = Softmax::kName,
                .name = "online",
                .parameters = {{"lanes", {8, 32, 128, 1024}}, {"parts", {1, 8, 64}}},
                .legal = legal,
                .estimate = estimate},
               [](Builder& builder, const Op& op, const Config& config) {
                 launch_softmax(builder, op.as<Softmax>(), config[0], config[1]);
               });
}

Kernel sample_kernel(int lanes) {
  return {.name = "sample_tokens",
          .constants = {.lanes = lanes},
          .threads = lanes,
          .threadgroup_bytes = shader::kSampleBytes};
}

void add_sample(Registry<Builder>& registry, Pipelines& pipelines) {
  // The search's 64-bit sums hold 2^24 weights of 2^40.
  const auto legal = [&pipelines](const Op& op, const Config& config) {
    const int64_t vocabulary = op.as<Sample>().logits.columns();
    return vocabulary < (1 << 24) && config[0] <= std::max<int64_t>(vocabulary, 256) &&
           pipelines.admits(sample_kernel(config[0]));
  };
  const auto estimate = [](const Op& op, const Config& config) {
    const Value& logits = op.as<Sample>().logits;
    return microseconds(row_work(op, logits.rows(), config[0], logits.columns(), 6));
  };
  registry.add({.op = Sample::kName,
                .name = "search",
                .parameters = {{"lanes", {256, 512, 1024}}},
                .legal = legal,
                .estimate = estimate},
               [](Builder& builder, const Op& op, const Config& config) {
                 const auto& [logits, rules, adjustments, masks, top_tokens, logprobs, out] = op.as<Sample>();
                 builder.dispatch(
                     sample_kernel(config[0]), {logits.rows()},
                     shader::SampleArguments{.vocabulary = static_cast<int32_t>(logits.columns()),
                                             .top_capacity = kMaxTopTokens},
                     {logits, rules, adjustments, masks, builder.temporary(logits.bytes()), top_tokens, logprobs, out});
               });
}

}  // namespace

void add_row_families(Registry<Builder>& registry, Pipelines& pipelines) {
  add_gather(registry);
  add_scatter(registry);
  add_gate(registry);
  add_norm(registry, pipelines);
  add_softmax(registry, pipelines);
  add_sample(registry, pipelines);
}

}  // namespace temper::metal
