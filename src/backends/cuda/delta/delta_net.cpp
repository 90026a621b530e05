#include "ops/delta_net.h"

#include <algorithm>

#include "backends/cuda/delta/params.h"
#include "backends/cuda/families.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

bool is_first_to_use_states(const Plan& plan, const Op& op) {
  const int32_t states = op.as<DeltaNet>().states.tensor;
  return &op == &*std::ranges::find_if(plan.ops(), [&](const Op& other) {
    return other.is<DeltaNet>() && other.as<DeltaNet>().states.tensor == states;
  });
}

DeltaParams params_of(Builder& builder, const Op& op) {
  const auto& net = op.as<DeltaNet>();
  return {.shape = net.shape,
          .x = builder.activations(net.x),
          .out = builder.activations(net.out),
          .taps = builder.address<float>(net.taps),
          .rates = builder.address<float>(net.rate),
          .step_biases = builder.address<float>(net.step_bias),
          .gain = builder.address<float>(net.gain),
          .epsilon = net.epsilon,
          .sequences = builder.address<StateSpan>(net.sequences),
          .states = builder.address<float>(net.states),
          .logged = net.logged,
          .states_ready = is_first_to_use_states(builder.plan(), op)};
}

int64_t heads_of_all(const DeltaNet& net) { return net.sequences.rows() * net.shape.value_heads; }

bool recurrent_is_legal(const Op& op, const Config& /*config*/) {
  const auto& net = op.as<DeltaNet>();
  return net.max_sequence_rows <= kLogRows && net.sequences.rows() <= kMaxGridYZ;
}

double estimate_recurrent(const Gpu& gpu, const Op& op, const Config& /*config*/) {
  const auto& net = op.as<DeltaNet>();
  const int64_t waves = ceil_div(heads_of_all(net), gpu.multiprocessors);
  return static_cast<double>(waves) * (4 + 0.5 * static_cast<double>(net.max_sequence_rows));
}

void record_recurrent(Builder& builder, const Op& op, const Config& /*config*/) {
  const DeltaParams params = params_of(builder, op);
  builder.launch(recurrent_kernel(params.x.is_half),
                 {blocks(params.shape.value_heads, op.as<DeltaNet>().sequences.rows()), kRecurrentThreads}, params);
}

bool chunked_is_legal(const Op& op, const Config& /*config*/) {
  const auto& net = op.as<DeltaNet>();
  return !op.is_decode() && !net.logged && net.sequences.rows() <= kMaxGridYZ;
}

int scan_slices(const DeltaNet& net, const Config& config) { return ceil_div(net.shape.value_dim, 16 * config[0]); }

// A multiprocessor has tensor cores for four warps at once. Narrower blocks only help while there are idle ones.
double estimate_chunked(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& net = op.as<DeltaNet>();
  const int64_t scans = heads_of_all(net) * scan_slices(net, config);
  const auto warps = static_cast<double>(ceil_div(scans, gpu.multiprocessors) * config[0]);
  const double chunk_us = 1.1 + 0.05 * warps + 0.3 * std::max(warps - 4, 0.0) + 0.002 * static_cast<double>(scans);
  const auto chunks = static_cast<double>(ceil_div(net.max_sequence_rows, kChunkRows));
  return 14 + chunks * chunk_us + 3 * op.cost().bytes / 2 / gpu.bytes_per_us;
}

void record_chunked(Builder& builder, const Op& op, const Config& config) {
  const auto& net = op.as<DeltaNet>();
  const int64_t sequences = net.sequences.rows();
  const int64_t heads = net.shape.value_heads;
  const int64_t chunks = net.x.rows() / kChunkRows + sequences;
  DeltaParams params = params_of(builder, op);
  params.key_chunks = builder.workspace<KeyChunk>(chunks * net.shape.key_heads);
  params.head_chunks = builder.workspace<HeadChunk>(chunks * heads);
  params.value_chunks = builder.workspace<HeadRows>(chunks * heads);
  builder.launch(
      prepare_kernel(params.x.is_half),
      {blocks(ceil_div(net.max_sequence_rows, kChunkRows), net.shape.key_heads, sequences), kPrepareWarps * kWarpLanes},
      params);
  // While there are multiprocessors to spare, blocks ask for too much memory to share one.
  const int slices = scan_slices(net, config);
  const bool alone = slices * heads_of_all(net) <= builder.gpu().multiprocessors;
  const int shared_bytes =
      std::max<int>(kScanStages * sizeof(ScanStage), alone ? builder.gpu().shared_bytes / 2 + kStaticSharedBytes : 0);
  builder.launch(scan_kernel(), {blocks(slices, heads, sequences), config[0] * kWarpLanes, shared_bytes}, params);
  builder.launch(gated_norm_kernel(params.x.is_half), {blocks(net.x.rows()), kGatedNormThreads}, params);
}

}  // namespace

void add_delta_net(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = DeltaNet::kName,
               .name = "recurrent",
               .legal = recurrent_is_legal,
               .estimate = std::bind_front(estimate_recurrent, std::cref(gpu))},
              record_recurrent);
  kernels.add({.op = DeltaNet::kName,
               .name = "chunked",
               .parameters = {{"warps", {2, 4, kHeadTiles}}},
               .legal = chunked_is_legal,
               .estimate = std::bind_front(estimate_chunked, std::cref(gpu))},
              record_chunked);
}

}  // namespace temper::cuda
