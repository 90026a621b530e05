#include "ops/kv_cache.h"

#include "core/error.h"

namespace temper {
namespace {

void validate_half(std::string_view op, std::string_view name, const Value& half, const KvCache& cache) {
  Expect(op, name, half)
      .dtype({DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q5_1, DType::Q5_0, DType::Q4_1, DType::Q4_0})
      .rank(4)
      .shape({cache.pages(), cache.kv_heads(), kPageTokens, half.columns()});
  require(half.shape.elements() > 0, "{}: {} is empty", op, name);
  const int block = info(half.dtype).block_elements;
  require(half.columns() % block == 0, "{}: {} of type {} needs a head size that is a multiple of {}, not {}", op, name,
          name_of(half.dtype), block, half.columns());
}

}  // namespace

int64_t KvCache::position_bytes() const {
  return (keys.bytes() + (is_latent() ? 0 : values.bytes())) / (pages() * kPageTokens);
}

void KvCache::validate(std::string_view op) const {
  Expect(op, "the key cache", keys).rank(4);
  validate_half(op, "the key cache", keys, *this);
  validate_half(op, "the value cache", values, *this);
}

std::string KvCache::traits() const {
  return fmt::format("{}/{} {}/{}", name_of(keys.dtype), is_latent() ? "latent" : name_of(values.dtype), key_dim(),
                     value_dim());
}

}  // namespace temper
