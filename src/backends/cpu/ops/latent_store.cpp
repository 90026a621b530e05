#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/kv_cache.h"
#include "backends/cpu/ops/rotation.h"
#include "ops/latent.h"

namespace temper::cpu {
namespace {

void record(Builder& builder, const LatentStore& op, int task_rows) {
  require_supported(op.cache);
  const auto queries = builder.ref<const float>(op.queries);
  const auto entries = builder.ref<const float>(op.entries);
  const auto gain = builder.ref<const float>(op.gain);
  const auto positions = builder.ref<const int32_t>(op.positions);
  const auto slots = builder.ref<const int32_t>(op.slots);
  const auto out = builder.ref<float>(op.out);
  const Rotation rotation(builder, op.rope);
  const CacheHalf cache(builder, op.cache.keys);
  const int latent_dim = op.cache.value_dim();

  const auto run = [=, &kernels = builder.kernels()](int64_t row, std::byte* workspace) {
    auto* entry = reinterpret_cast<float*>(workspace);
    float* turns = entry + cache.dim;
    rotation.find_turns(*positions.at(row), turns);
    float* turned = out.at(row * op.out.columns());
    std::copy_n(queries.at(row * op.queries.row_stride), op.out.columns(), turned);
    for (int64_t head = 1; head <= op.heads; ++head)
      rotation.turn(turns, turned + head * op.head_size() - op.rope_dim());

    const int32_t slot = *slots.at(row);
    if (slot < 0) return;
    const float* source = entries.at(row * op.entries.row_stride);
    std::copy_n(source, cache.dim, entry);
    if (op.gain) {
      kernels.normalise({.x = source, .gain = gain.get(), .out = entry, .width = latent_dim, .epsilon = op.epsilon});
    }
    rotation.turn(turns, entry + latent_dim);
    cache.narrow(kernels, entry, cache.part(slot / kPageTokens, 0) + slot % kPageTokens * cache.row_bytes);
  };
  builder.add_row_stage(op.out.rows(), task_rows, (cache.dim + op.rope_dim()) * int64_t{sizeof(float)}, run);
}

}  // namespace

void add_latent_store(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<LatentStore>(machine), [](Builder& builder, const Op& op, const Config& config) {
    record(builder, op.as<LatentStore>(), config[0]);
  });
}

}  // namespace temper::cpu
