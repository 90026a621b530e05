#include "ops/rope_store.h"

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/kv_cache.h"
#include "backends/cpu/ops/rotation.h"

namespace temper::cpu {
namespace {

class RopeStoreLaunch {
 public:
  RopeStoreLaunch(Builder& builder, const RopeStore& op)
      : op_(op),
        kernels_(builder.kernels()),
        queries_(builder.ref<const float>(op.queries)),
        keys_(builder.ref<const float>(op.keys)),
        values_(builder.ref<const float>(op.values)),
        query_gain_(builder.ref<const float>(op.query_gain)),
        key_gain_(builder.ref<const float>(op.key_gain)),
        rotation_(builder, op.rope),
        positions_(builder.ref<const int32_t>(op.positions)),
        slots_(builder.ref<const int32_t>(op.slots)),
        out_(builder.ref<float>(op.out)),
        key_cache_(builder, op.cache.keys),
        value_cache_(builder, op.cache.values),
        key_layout_(key_cache_.dtype, key_cache_.dim, kernels_.lanes),
        heads_(op.heads()),
        kv_heads_(op.cache.kv_heads()) {}

  // The cosines and sines, a key as floats, and the same encoded.
  int64_t workspace_bytes() const { return 3 * key_cache_.dim * int64_t{sizeof(float)}; }

  void run(int64_t row, std::byte* workspace) const {
    const int64_t dim = key_cache_.dim;
    auto* turns = reinterpret_cast<float*>(workspace);
    rotation_.find_turns(*positions_.at(row), turns);
    for (int head = 0; head < heads_; ++head) {
      prepare(queries_.at(row * op_.queries.row_stride + int64_t{head} * op_.query_stride()), query_gain_.get(), turns,
              out_.at((row * heads_ + head) * dim));
    }

    const int32_t slot = *slots_.at(row);
    if (slot < 0) return;
    const int page = slot / kPageTokens;
    const int cell = slot % kPageTokens;
    float* key = turns + dim;
    auto* encoded = reinterpret_cast<std::byte*>(key + dim);
    for (int head = 0; head < kv_heads_; ++head) {
      prepare(keys_.at(row * op_.keys.row_stride + head * dim), key_gain_.get(), turns, key);
      key_cache_.narrow(kernels_, key, encoded);
      key_layout_.put_row(encoded, cell, key_cache_.part(page, head));
      value_cache_.narrow(kernels_, values_.at(row * op_.values.row_stride + head * value_cache_.dim),
                          value_cache_.part(page, head) + cell * value_cache_.row_bytes);
    }
  }

 private:
  void prepare(const float* head, const float* gain, const float* turns, float* out) const {
    if (gain != nullptr) {
      kernels_.normalise({.x = head, .gain = gain, .out = out, .width = key_cache_.dim, .epsilon = op_.epsilon});
    } else {
      std::copy_n(head, key_cache_.dim, out);
    }
    rotation_.turn(turns, out);
  }

  RopeStore op_;
  const Kernels& kernels_;
  Ref<const float> queries_;
  Ref<const float> keys_;
  Ref<const float> values_;
  Ref<const float> query_gain_;
  Ref<const float> key_gain_;
  Rotation rotation_;
  Ref<const int32_t> positions_;
  Ref<const int32_t> slots_;
  Ref<float> out_;
  CacheHalf key_cache_;
  CacheHalf value_cache_;
  PanelLayout key_layout_;
  int heads_;
  int kv_heads_;
};

}  // namespace

void add_rope_store(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<RopeStore>(machine), [](Builder& builder, const Op& op, const Config& config) {
    const auto& rope_store = op.as<RopeStore>();
    require_supported(rope_store.cache);
    const auto launch = std::make_shared<const RopeStoreLaunch>(builder, rope_store);
    builder.add_row_stage(rope_store.out.rows(), config[0], launch->workspace_bytes(),
                          [launch](int64_t row, std::byte* workspace) { launch->run(row, workspace); });
  });
}

}  // namespace temper::cpu
