#include "ops/rope_store.h"

#include "backends/cuda/attention/cache.h"
#include "backends/cuda/families.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

int row_blocks(const RopeStore& op, const Config& config) {
  return ceil_div(op.heads() + 2 * op.cache.kv_heads(), kRopeWarps * config[0]);
}

// A warp's heads follow one another, and every block pays for the row's angles.
double estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& rope = op.as<RopeStore>();
  const int64_t waves = ceil_div(rope.queries.rows() * row_blocks(rope, config), 5 * gpu.multiprocessors);
  return static_cast<double>(waves) * (1.5 + 0.8 * config[0]);
}

void record(Builder& builder, const Op& op, const Config& config) {
  const auto& rope = op.as<RopeStore>();
  builder.launch(rope_store_kernel(padded_head_size(rope.cache)),
                 {blocks(rope.queries.rows(), row_blocks(rope, config)), kRopeWarps * kWarpLanes},
                 RopeStoreParams{.queries = builder.activations(rope.queries),
                                 .keys = builder.activations(rope.keys),
                                 .values = builder.activations(rope.values),
                                 .out = builder.activations(rope.out),
                                 .query_gain = builder.address<float>(rope.query_gain),
                                 .key_gain = builder.address<float>(rope.key_gain),
                                 .frequencies = builder.address<float>(rope.rope.frequencies),
                                 .positions = builder.address<int32_t>(rope.positions),
                                 .slots = builder.address<int32_t>(rope.slots),
                                 .key_slabs = slabs_of(builder, rope.cache.keys),
                                 .value_slabs = slabs_of(builder, rope.cache.values),
                                 .heads = rope.heads(),
                                 .pairs = static_cast<int>(rope.rope.frequencies.columns()),
                                 .epsilon = rope.epsilon,
                                 .magnitude = rope.rope.magnitude,
                                 .adjacent_pairs = rope.rope.pairing == RopePairing::Adjacent});
}

}  // namespace

void add_rope_store(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = RopeStore::kName,
               .name = "warp",
               .parameters = {{"heads", {1, 2, 3, 6}}},
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
