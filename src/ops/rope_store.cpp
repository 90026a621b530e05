#include "ops/rope_store.h"

#include "ops/reference_memory.h"
#include "ops/turns.h"

namespace temper {

void RopeStore::validate() const {
  cache.validate(kName);
  require(!cache.is_latent(), "rope_store: a latent cache is filled by latent_store");
  Expect(kName, "queries", queries).dtype({DType::F32}).rank(2);
  const int64_t rows = queries.rows();
  const int64_t key_dim = cache.key_dim();
  require(queries.columns() % query_stride() == 0,
          "rope_store: queries are {} wide, which is not a whole number of heads of {}", queries.columns(),
          query_stride());
  Expect(kName, "keys", keys).dtype({DType::F32}).shape({rows, cache.kv_heads() * key_dim});
  Expect(kName, "values", values).dtype({DType::F32}).shape({rows, int64_t{cache.kv_heads()} * cache.value_dim()});
  if (query_gain) Expect(kName, "query_gain", query_gain).dtype({DType::F32}).shape({key_dim});
  if (key_gain) Expect(kName, "key_gain", key_gain).dtype({DType::F32}).shape({key_dim});
  Expect(kName, "frequencies", rope.frequencies).dtype({DType::F32}).rank(1);
  require(2 * rope.frequencies.columns() <= key_dim, "rope_store: {} frequencies are too many for a head of {}",
          rope.frequencies.columns(), key_dim);
  Expect(kName, "positions", positions).dtype({DType::I32}).shape({rows});
  Expect(kName, "slots", slots).dtype({DType::I32}).shape({rows});
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands RopeStore::operands() const {
  return {.reads = {queries, keys, values, query_gain, key_gain, rope.frequencies, positions, slots},
          .writes = {out, cache.keys, cache.values}};
}

Cost RopeStore::cost() const {
  const int64_t stored = queries.rows() * cache.position_bytes();
  return {.bytes = static_cast<double>(2 * out.bytes() + keys.bytes() + values.bytes() + stored),
          .flops = 3.0 * (out.shape.elements() + keys.shape.elements())};
}

Problem RopeStore::problem() const {
  return {.traits = cache.traits() + (query_gain || key_gain ? " norm" : ""),
          .sizes = {{"rows", queries.rows()}, {"heads", heads()}, {"kv_heads", cache.kv_heads()}}};
}

void RopeStore::reference(ReferenceMemory& memory) const {
  const std::vector<double> frequencies = memory.all(rope.frequencies);
  const std::vector<double> query_gains = memory.all(query_gain);
  const std::vector<double> key_gains = memory.all(key_gain);
  const int64_t key_dim = cache.key_dim();
  const int64_t value_dim = cache.value_dim();

  for (int64_t row = 0; row < queries.rows(); ++row) {
    const Turns turns = turns_at(memory.records(positions)[row], frequencies, rope.magnitude);
    const auto prepared = [&](const Value& source, int64_t stride, std::span<const double> gains) {
      const std::vector<double> all = memory.row(source, row);
      std::vector<double> elements;
      for (auto head = all.begin(); head != all.end(); head += stride) {
        elements.insert(elements.end(), head, head + key_dim);
        normalise_head(std::span(elements).last(key_dim), gains, epsilon);
        turn(std::span(elements).last(key_dim), turns, rope.pairing);
      }
      return elements;
    };
    memory.set_row(out, row, prepared(queries, query_stride(), query_gains));

    const int32_t slot = memory.records(slots)[row];
    if (slot < 0) continue;
    const std::vector<double> key = prepared(keys, key_dim, key_gains);
    const std::vector<double> value = memory.row(values, row);
    for (int head = 0; head < cache.kv_heads(); ++head) {
      memory.set_row(cache.keys, cache.row_of(slot, head), std::span(key).subspan(head * key_dim, key_dim));
      memory.set_row(cache.values, cache.row_of(slot, head), std::span(value).subspan(head * value_dim, value_dim));
    }
  }
}

}  // namespace temper
