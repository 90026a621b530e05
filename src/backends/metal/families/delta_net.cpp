#include "ops/delta_net.h"

#include "backends/metal/families/common.h"

namespace temper::metal {
namespace {

using shader::kSimdWidth;
using shader::kThreadgroupThreads;

static_assert(shader::kDeltaTaps == kConvTaps && shader::kDeltaLogRows == kLogRows &&
              shader::kDeltaHistoryRows == kHistoryRows && sizeof(shader::StateRows) == sizeof(StateSpan));
static_assert(kMaxDeltaDim <= 4 * kSimdWidth && kDeltaDimStep % 16 == 0, "a simdgroup holds a head, or whole teams");

int64_t sequences(const DeltaNet& op) { return std::min(op.sequences.rows(), op.x.rows()); }
// Long ones, that is: a short sequence does little to fill the GPU.
double sequences_at_once(const DeltaNet& op) {
  return static_cast<double>(ceil_div(op.x.rows(), op.max_sequence_rows));
}

shader::DeltaArguments arguments_of(const DeltaNet& op) {
  const DeltaShape& shape = op.shape;
  return {.slot_floats = shape.state_floats(),
          .log_start = shape.matrix_floats(),
          .history_start = shape.history_offset(0),
          .key_heads = shape.key_heads,
          .value_heads = shape.value_heads,
          .grouped = shape.grouped,
          .channels = shape.channels(),
          .columns = shape.columns(),
          .sequences = static_cast<int32_t>(sequences(op)),
          .logged = op.logged,
          .length_epsilon = kDeltaLengthEpsilon,
          .epsilon = op.epsilon};
}

// What a family takes from delta_convolve, and leaves for delta_finish.
struct Rows {
  Temporary mixed;
  Temporary gates;
  Temporary reads;
  Temporary corrections;  // Of logged rows.
};

struct Recurrent {
  static constexpr int kTeamLanes = kMaxDeltaDim / 16;

  int outputs;  // Rows of a matrix that a team holds.

  explicit Recurrent(const Config& config) : outputs(config[0]) {}

  int64_t threads(const DeltaNet& op) const { return op.shape.values() / outputs * kTeamLanes; }

  // Every step of a thread loads a query and a key, whatever its share of the matrix.
  Work work(const DeltaNet& op) const {
    return {.bytes = op.cost().bytes,
            .instructions = static_cast<double>(threads(op) * op.x.rows()) * (96 + 84 * outputs),
            .threads = static_cast<double>(threads(op)) * sequences_at_once(op),
            .dispatches = 3};
  }

  void launch(Builder& builder, const DeltaNet& op, const Rows& rows) const {
    builder.dispatch({.name = "delta_recur",
                      .constants = {.lanes = kTeamLanes,
                                    .outputs = outputs,
                                    .key_dim = op.shape.key_dim,
                                    .value_dim = op.shape.value_dim},
                      .threads = kThreadgroupThreads},
                     {ceil_div(threads(op), kThreadgroupThreads), sequences(op)}, arguments_of(op),
                     {rows.mixed, rows.gates, op.sequences, op.states, rows.reads, rows.corrections});
  }
};

struct Chunked {
  int tokens;      // In a chunk.
  int outputs;     // Columns of a matrix that a simdgroup holds.
  int simdgroups;  // That share a chunk's keys and queries.

  explicit Chunked(const Config& config) : tokens(config[0]), outputs(config[1]), simdgroups(config[2]) {}

  int64_t slices(const DeltaNet& op) const { return ceil_div(op.shape.value_dim, simdgroups * outputs); }

  Kernel scan(const DeltaNet& op) const {
    return {.name = "delta_scan",
            .constants = {.simdgroups = simdgroups,
                          .tokens = tokens,
                          .outputs = outputs,
                          .key_dim = op.shape.key_dim,
                          .value_dim = op.shape.value_dim},
            .threads = simdgroups * kSimdWidth,
            .threadgroup_bytes = int64_t{2} * tokens * (op.shape.key_dim + shader::kTilePadding) * 4};
  }

  // Leaves out large threadgroups of which half would have no columns.
  bool suits(const DeltaNet& op) const {
    return !op.logged &&
           (simdgroups * kSimdWidth == kThreadgroupThreads || simdgroups * outputs < 2 * op.shape.value_dim);
  }

  // A multiply-add of a matrix product counts as an instruction. Each of the other terms is a lane's, for a chunk.
  Work work(const DeltaNet& op) const {
    const DeltaShape& shape = op.shape;
    const double chunks = sequences_at_once(op) * static_cast<double>(ceil_div(op.max_sequence_rows, tokens));
    const auto threads = static_cast<double>(slices(op) * shape.value_heads * simdgroups * kSimdWidth);
    const double products = tokens * (3.0 * shape.matrix_floats() + (tokens + 8.0) * (shape.values() + shape.keys()));
    const double operands = tokens * shape.key_dim / 8.0 + outputs * shape.key_dim / 32.0 + 12.0 * tokens;
    const double staging = 2.0 * tokens * shape.key_dim / (simdgroups * kSimdWidth) + 64;
    return {.bytes = op.cost().bytes,
            .instructions = chunks * (products + threads * (operands + staging)),
            .threads = threads * sequences_at_once(op),
            .dispatches = 4};
  }

  void launch(Builder& builder, const DeltaNet& op, const Rows& rows) const {
    const int64_t pair_bytes = op.x.rows() * op.shape.value_heads * 8;
    const Temporary triangles = builder.temporary(tokens * pair_bytes);
    const Temporary decays = builder.temporary(pair_bytes);
    builder.dispatch({.name = "delta_prepare",
                      .constants = {.tokens = tokens, .key_dim = op.shape.key_dim},
                      .threads = kSimdWidth,
                      .threadgroup_bytes = int64_t{tokens} * tokens * 8},
                     {ceil_div(op.max_sequence_rows, tokens), op.shape.key_heads, sequences(op)}, arguments_of(op),
                     {rows.mixed, rows.gates, op.sequences, triangles, decays});
    builder.barrier();
    builder.dispatch(scan(op), {slices(op), op.shape.value_heads, sequences(op)}, arguments_of(op),
                     {rows.mixed, triangles, decays, op.sequences, op.states, rows.reads});
  }
};

template <class Family>
double estimate(const Op& op, const Config& config) {
  return microseconds(Family(config).work(op.as<DeltaNet>()));
}

template <class Family>
void launch(Builder& builder, const Op& source, const Config& config) {
  const auto& op = source.as<DeltaNet>();
  const DeltaShape& shape = op.shape;
  const auto each_head = [&](const char* name, int heads, std::vector<Operand> operands) {
    builder.dispatch({.name = name,
                      .constants = {.key_dim = shape.key_dim, .value_dim = shape.value_dim},
                      .threads = kThreadgroupThreads},
                     {ceil_div(heads * kSimdWidth, kThreadgroupThreads), op.x.rows()}, arguments_of(op),
                     std::move(operands));
  };
  const Rows rows{.mixed = builder.temporary(op.x.rows() * shape.channels() * 4),
                  .gates = builder.temporary(op.x.rows() * shape.value_heads * 8),
                  .reads = builder.temporary(op.out.bytes()),
                  .corrections = op.logged ? builder.temporary(op.out.bytes()) : Temporary{}};

  each_head("delta_convolve", 2 * shape.key_heads + shape.value_heads,
            {op.x, op.taps, op.rate, op.step_bias, op.sequences, op.states, rows.mixed, rows.gates});
  builder.barrier();
  Family(config).launch(builder, op, rows);
  builder.barrier();
  each_head("delta_finish", shape.value_heads,
            {op.x, rows.mixed, rows.gates, rows.reads, rows.corrections, op.gain, op.sequences, op.states, op.out});
}

}  // namespace

void add_delta_net_families(Registry<Builder>& registry, Pipelines& pipelines) {
  registry.add({.op = DeltaNet::kName,
                .name = "recurrent",
                .parameters = {{"outputs", {1, 2, 4}}},
                .legal = [](const Op& op, const Config&) { return fits_int(op.as<DeltaNet>().x.rows()); },
                .estimate = estimate<Recurrent>},
               launch<Recurrent>);

  const auto chunked_is_legal = [&pipelines](const Op& op, const Config& config) {
    const auto& net = op.as<DeltaNet>();
    const Chunked family(config);
    return !op.is_decode() && fits_int(net.x.rows()) && family.suits(net) && pipelines.admits(family.scan(net));
  };
  registry.add({.op = DeltaNet::kName,
                .name = "chunked",
                .parameters = {{"tokens", {8, 16}}, {"outputs", {8, 16}}, {"simdgroups", {4, 8}}},
                .legal = chunked_is_legal,
                .estimate = estimate<Chunked>},
               launch<Chunked>);
}

}  // namespace temper::metal
