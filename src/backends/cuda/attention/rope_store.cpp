#include "backends/cuda/attention/rope_store.h"

#include <algorithm>

#include "backends/cuda/attention/cache.h"
#include "backends/cuda/families.h"
#include "backends/cuda/neighbours.h"
#include "core/math.h"
#include "ops/attention.h"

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
  builder.launch(rope_store_kernel(kernel_type(rope.cache), padded_sizes(rope.cache)),
                 {blocks(rope.queries.rows(), row_blocks(rope, config)), kRopeWarps * kWarpLanes},
                 rope_store_params(builder, rope));
}

}  // namespace

RopeStoreParams rope_store_params(Builder& builder, const RopeStore& rope) {
  return {.queries = builder.activations(rope.queries),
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
          .query_stride = rope.query_stride(),
          .pairs = static_cast<int>(rope.rope.frequencies.columns()),
          .epsilon = rope.epsilon,
          .magnitude = rope.rope.magnitude,
          .adjacent_pairs = rope.rope.pairing == RopePairing::Adjacent};
}

bool can_fold_rope(const Plan& plan, const Op& op) {
  if (!op.is_decode() || !op.is<RopeStore>() || &op == &plan.ops().back() || !(&op)[1].is<Attention>()) return false;
  const auto& rope = op.as<RopeStore>();
  const auto& attention = (&op)[1].as<Attention>();
  return attention.batch.max_sequence_rows == 1 && attention.cache.keys.tensor == rope.cache.keys.tensor &&
         attention.cache.values.tensor == rope.cache.values.tensor && only_feeds(plan, op, rope.out, attention.queries);
}

bool is_first_user(const Plan& plan, const Op& op) {
  const KvCache& cache = op.as<RopeStore>().cache;
  const auto is_cache = [&](const Value& value) {
    if (!value) return false;
    const std::shared_ptr<Buffer>& buffer = plan.tensor(value).buffer;
    return buffer == plan.tensor(cache.keys).buffer || buffer == plan.tensor(cache.values).buffer;
  };
  return std::none_of(plan.ops().data(), &op, [&](const Op& earlier) {
    const Operands operands = earlier.operands();
    return std::ranges::any_of(operands.writes, is_cache) || std::ranges::any_of(operands.reads, is_cache);
  });
}

void add_rope_store(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = RopeStore::kName,
               .name = "warp",
               .version = 3,
               .parameters = {{"heads", {1, 2, 3, 6}}},
               .estimate = std::bind_front(estimate, std::cref(gpu))},
              record);
}

}  // namespace temper::cuda
