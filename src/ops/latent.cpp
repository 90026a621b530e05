#include "ops/latent.h"

#include <algorithm>

#include "ops/reference_memory.h"
#include "ops/turns.h"

namespace temper {

KvCache latent_cache(const Value& entries, int latent_dim) {
  Expect("a latent cache", "its tensor", entries).rank(4).contiguous();
  require(entries.shape[1] == 1 && latent_dim > 0 && latent_dim < entries.columns(),
          "a latent cache of shape {} must have one head, which is longer than its latent of {}", entries.shape.str(),
          latent_dim);
  Value latents = entries;
  latents.shape = {entries.shape[0], 1, entries.shape[2], latent_dim};
  return {.keys = entries, .values = latents};
}

void LatentStore::validate() const {
  cache.validate(kName);
  require(cache.is_latent(), "latent_store: the cache's values must be a view of its keys");
  Expect(kName, "queries", queries).dtype({DType::F32}).rank(2);
  require(heads > 0 && queries.columns() % heads == 0 && head_size() >= rope_dim(),
          "latent_store: queries are {} wide, which is not {} heads of at least {}", queries.columns(), heads,
          rope_dim());
  const int64_t rows = queries.rows();
  Expect(kName, "entries", entries).dtype({DType::F32}).shape({rows, cache.key_dim()});
  if (gain) Expect(kName, "gain", gain).dtype({DType::F32}).shape({cache.value_dim()});
  Expect(kName, "frequencies", rope.frequencies).dtype({DType::F32}).rank(1);
  require(2 * rope.frequencies.columns() == rope_dim(), "latent_store: {} frequencies do not turn a shared key of {}",
          rope.frequencies.columns(), rope_dim());
  Expect(kName, "positions", positions).dtype({DType::I32}).shape({rows});
  Expect(kName, "slots", slots).dtype({DType::I32}).shape({rows});
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands LatentStore::operands() const {
  return {.reads = {queries, entries, gain, rope.frequencies, positions, slots}, .writes = {out, cache.keys}};
}

Cost LatentStore::cost() const {
  const int64_t stored = queries.rows() * cache.position_bytes();
  return {.bytes = static_cast<double>(queries.bytes() + entries.bytes() + out.bytes() + stored),
          .flops = 3.0 * queries.rows() * (heads * rope_dim() + cache.key_dim())};
}

Problem LatentStore::problem() const {
  return {.traits = cache.traits(), .sizes = {{"rows", queries.rows()}, {"heads", heads}}};
}

void LatentStore::reference(ReferenceMemory& memory) const {
  const std::vector<double> frequencies = memory.all(rope.frequencies);
  const std::vector<double> gains = memory.all(gain);
  for (int64_t row = 0; row < queries.rows(); ++row) {
    const Turns turns = turns_at(memory.records(positions)[row], frequencies, rope.magnitude);
    std::vector<double> turned = memory.row(queries, row);
    for (int64_t head = 1; head <= heads; ++head) {
      turn(std::span(turned).first(head * head_size()).last(rope_dim()), turns, rope.pairing);
    }
    memory.set_row(out, row, turned);

    const int32_t slot = memory.records(slots)[row];
    if (slot < 0) continue;
    std::vector<double> entry = memory.row(entries, row);
    normalise_head(std::span(entry).first(cache.value_dim()), gains, epsilon);
    turn(std::span(entry).last(rope_dim()), turns, rope.pairing);
    memory.set_row(cache.keys, slot, entry);
  }
}

Shape HeadLinear::out_shape() const {
  Expect(kName, "x", x).rank(2);
  Expect(kName, "weight", weight).rank(3);
  require(weight.shape.elements() > 0 && x.columns() % heads() == 0 && kept() >= 0,
          "head_linear: x has shape {}, which is not heads for a weight of {}", x.shape.str(), weight.shape.str());
  return {x.rows(), int64_t{heads()} * (outputs() + kept())};
}

void HeadLinear::validate() const {
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
  Expect(kName, "x", x).dtype({DType::F32}).contiguous();
  require(weight.dtype != DType::I32, "head_linear: weight has type I32; it accepts floats and weight formats");
  require(outputs() % kSizeStep == 0 && kept() % kSizeStep == 0,
          "head_linear: a head has {} outputs and keeps {} elements; it accepts multiples of {}", outputs(), kept(),
          kSizeStep);
}

Operands HeadLinear::operands() const { return {.reads = {x, weight}, .writes = {out}}; }

Cost HeadLinear::cost() const {
  return {.bytes = static_cast<double>(x.bytes() + weight.bytes() + out.bytes()),
          .flops = 2.0 * x.rows() * weight.shape.elements()};
}

Problem HeadLinear::problem() const {
  return {.traits = std::string(name_of(weight.dtype)),
          .sizes = {{"rows", x.rows()}, {"heads", heads()}, {"outputs", outputs()}, {"inputs", inputs()}}};
}

void HeadLinear::reference(ReferenceMemory& memory) const {
  const std::vector<double> weights = memory.all(weight);
  for (int64_t row = 0; row < x.rows(); ++row) {
    const std::vector<double> elements = memory.row(x, row);
    std::vector<double> results;
    for (int64_t head = 0; head < heads(); ++head) {
      const auto own = std::span(elements).subspan(head * (inputs() + kept()), inputs() + kept());
      for (int64_t output = head * outputs(); output < (head + 1) * outputs(); ++output) {
        results.push_back(dot(own.first(inputs()), std::span(weights).subspan(output * inputs(), inputs())));
      }
      results.insert(results.end(), own.begin() + inputs(), own.end());
    }
    memory.set_row(out, row, results);
  }
}

}  // namespace temper
