#include "ops/rope_store.h"

#include <cmath>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/kv_cache.h"
#include "quant/codec.h"

namespace temper::cpu {
namespace {

template <int Stride>
void turn(float* __restrict first, float* __restrict second, const float* cosines, const float* sines, int pairs) {
  for (int pair = 0; pair < pairs; ++pair) {
    const float a = first[Stride * pair];
    const float b = second[Stride * pair];
    first[Stride * pair] = a * cosines[pair] - b * sines[pair];
    second[Stride * pair] = a * sines[pair] + b * cosines[pair];
  }
}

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
        frequencies_(builder.ref<const float>(op.rope.frequencies)),
        positions_(builder.ref<const int32_t>(op.positions)),
        slots_(builder.ref<const int32_t>(op.slots)),
        out_(builder.ref<float>(op.out)),
        key_cache_(builder, op.cache.keys),
        value_cache_(builder, op.cache.values),
        key_layout_(key_cache_.dtype, key_cache_.dim, kernels_.lanes),
        heads_(op.heads()),
        kv_heads_(op.cache.kv_heads()),
        pairs_(static_cast<int>(op.rope.frequencies.columns())) {}

  // The cosines and sines, a key as floats, and the same encoded.
  int64_t workspace_bytes() const { return 3 * key_cache_.dim * int64_t{sizeof(float)}; }

  void run(int64_t row, std::byte* workspace) const {
    const int64_t dim = key_cache_.dim;
    auto* turns = reinterpret_cast<float*>(workspace);
    const auto position = static_cast<float>(*positions_.at(row));
    for (int pair = 0; pair < pairs_; ++pair) {
      const float angle = position * *frequencies_.at(pair);
      turns[pair] = std::cos(angle) * op_.rope.magnitude;
      turns[pairs_ + pair] = std::sin(angle) * op_.rope.magnitude;
    }
    for (int head = 0; head < heads_; ++head) {
      prepare(queries_.at(row * op_.queries.row_stride + head * dim), query_gain_.get(), turns,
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
      narrow(key_cache_, key, encoded);
      key_layout_.put_row(encoded, cell, key_cache_.part(page, head));
      narrow(value_cache_, values_.at(row * op_.values.row_stride + head * value_cache_.dim),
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
    if (op_.rope.pairing == RopePairing::Adjacent) {
      turn<2>(out, out + 1, turns, turns + pairs_, pairs_);
    } else {
      turn<1>(out, out + pairs_, turns, turns + pairs_, pairs_);
    }
  }

  void narrow(const CacheHalf& cache, const float* head, std::byte* bytes) const {
    if (cache.dtype == DType::F16) {
      kernels_.narrow_to_f16(head, cache.dim, bytes);
    } else {
      encode(cache.dtype, {head, static_cast<size_t>(cache.dim)}, bytes);
    }
  }

  RopeStore op_;
  const Kernels& kernels_;
  Ref<const float> queries_;
  Ref<const float> keys_;
  Ref<const float> values_;
  Ref<const float> query_gain_;
  Ref<const float> key_gain_;
  Ref<const float> frequencies_;
  Ref<const int32_t> positions_;
  Ref<const int32_t> slots_;
  Ref<float> out_;
  CacheHalf key_cache_;
  CacheHalf value_cache_;
  PanelLayout key_layout_;
  int heads_;
  int kv_heads_;
  int pairs_;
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
