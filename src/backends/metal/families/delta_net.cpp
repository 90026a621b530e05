#include "ops/delta_net.h"

#include "backends/metal/families/common.h"

namespace temper::metal {
namespace {

using shader::kSimdWidth;
using shader::kThreadgroupThreads;

constexpr int kTeamLanes = kMaxDeltaDim / 16;

static_assert(shader::kDeltaTaps == kConvTaps && shader::kDeltaLogRows == kLogRows &&
              shader::kDeltaHistoryRows == kHistoryRows && sizeof(shader::StateRows) == sizeof(StateSpan));
static_assert(kMaxDeltaDim <= 4 * kSimdWidth && kDeltaDimStep % 16 == 0, "a simdgroup holds a head, or whole teams");

int64_t sequences(const DeltaNet& op) { return std::min(op.sequences.rows(), op.x.rows()); }
int64_t recurrent_threads(const DeltaNet& op, int outputs) { return op.shape.values() / outputs * kTeamLanes; }

void launch(Builder& builder, const DeltaNet& op, int outputs) {
  const DeltaShape& shape = op.shape;
  const int64_t rows = op.x.rows();
  const shader::DeltaArguments arguments{.slot_floats = shape.state_floats(),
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
  const auto dispatch = [&](const char* name, int64_t threads, int64_t height, std::vector<Operand> operands) {
    builder.dispatch(
        {.name = name,
         .constants = {.lanes = kTeamLanes, .outputs = outputs, .key_dim = shape.key_dim, .value_dim = shape.value_dim},
         .threads = kThreadgroupThreads},
        {ceil_div(threads, kThreadgroupThreads), height}, arguments, std::move(operands));
  };
  const Temporary mixed = builder.temporary(rows * shape.channels() * 4);
  const Temporary gates = builder.temporary(rows * shape.value_heads * 8);
  const Temporary reads = builder.temporary(op.out.bytes());
  const Temporary corrections = op.logged ? builder.temporary(op.out.bytes()) : Temporary{};

  dispatch("delta_convolve", (2 * shape.key_heads + shape.value_heads) * int64_t{kSimdWidth}, rows,
           {op.x, op.taps, op.rate, op.step_bias, op.sequences, op.states, mixed, gates});
  builder.barrier();
  dispatch("delta_recur", recurrent_threads(op, outputs), sequences(op),
           {mixed, gates, op.sequences, op.states, reads, corrections});
  builder.barrier();
  dispatch("delta_finish", shape.value_heads * int64_t{kSimdWidth}, rows,
           {op.x, mixed, gates, reads, corrections, op.gain, op.sequences, op.states, op.out});
}

// Every step of a thread loads a query and a key, whatever its share of the matrix.
double estimate(const Op& source, const Config& config) {
  const auto& op = source.as<DeltaNet>();
  const auto threads = static_cast<double>(recurrent_threads(op, config[0]));
  return microseconds({.bytes = op.cost().bytes,
                       .instructions = threads * static_cast<double>(op.x.rows()) * (96 + 84 * config[0]),
                       .threads = threads * static_cast<double>(ceil_div(op.x.rows(), op.max_sequence_rows)),
                       .dispatches = 3});
}

}  // namespace

void add_delta_net_family(Registry<Builder>& registry) {
  registry.add(
      {.op = DeltaNet::kName,
       .name = "recurrent",
       .parameters = {{"outputs", {1, 2, 4}}},
       .legal = [](const Op& op, const Config&) { return fits_int(op.as<DeltaNet>().x.rows()); },
       .estimate = estimate},
      [](Builder& builder, const Op& op, const Config& config) { launch(builder, op.as<DeltaNet>(), config[0]); });
}

}  // namespace temper::metal
