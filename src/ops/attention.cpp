#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/activations.h"
#include "ops/reference_memory.h"

namespace temper {
namespace {

// One KV head of one sequence, by position.
struct History {
  std::vector<std::vector<double>> keys;
  std::vector<std::vector<double>> values;
};

History read_history(const Attention& op, const ReferenceMemory& memory, const SequenceSpan& sequence, int kv_head) {
  const std::span<const int32_t> pages = memory.records(op.batch.pages).subspan(sequence.first_page);
  History history;
  for (int position = 0; position < sequence.kv_length; ++position) {
    const int64_t slot = int64_t{pages[position / kPageTokens]} * kPageTokens + position % kPageTokens;
    history.keys.push_back(memory.row(op.cache.keys, op.cache.row_of(slot, kv_head)));
    history.values.push_back(memory.row(op.cache.values, op.cache.row_of(slot, kv_head)));
  }
  return history;
}

// Adds to `result` what one head's query draws from the history up to `position`. `mask` is its row's, or empty.
void attend(const Attention& op, const History& history, std::span<const double> query, int position,
            std::span<const double> mask, double sink, std::span<double> result) {
  const int first = op.window > 0 ? std::max(0, position + 1 - op.window) : 0;
  std::vector<double> weights;
  double largest = sink;
  for (int key = first; key <= position; ++key) {
    const double score = dot(query, history.keys[key]) * op.scale;
    weights.push_back(op.softcap > 0 ? op.softcap * std::tanh(score / op.softcap) : score);
    if (!mask.empty()) weights.back() += mask[key];
    largest = std::max(largest, weights.back());
  }
  if (std::isinf(largest) && largest < 0) return;

  double total = std::exp(sink - largest);
  for (double& weight : weights) {
    weight = std::exp(weight - largest);
    total += weight;
  }
  for (int key = first; key <= position; ++key) {
    const double share = weights[key - first] / total;
    const std::vector<double>& value = history.values[key];
    for (size_t i = 0; i < result.size(); ++i) result[i] += share * value[i];
  }
}

}  // namespace

void Attention::validate() const {
  cache.validate(kName);
  Expect(kName, "queries", queries).dtype({DType::F32}).rank(2).contiguous();
  require(queries.columns() > 0 && queries.columns() % (int64_t{cache.key_dim()} * cache.kv_heads()) == 0,
          "attention: queries are {} wide, which is not a whole number of heads of {} for each of {} KV heads",
          queries.columns(), cache.key_dim(), cache.kv_heads());
  Expect(kName, "sequences", batch.sequences).dtype({DType::I32}).shape({batch.sequences.rows(), 4}).contiguous();
  Expect(kName, "pages", batch.pages).dtype({DType::I32}).rank(1);
  require(batch.max_sequence_rows > 0 && batch.max_kv_length > 0,
          "attention: max_sequence_rows is {} and max_kv_length is {}; both must be positive", batch.max_sequence_rows,
          batch.max_kv_length);
  require(window >= 0 && softcap >= 0, "attention: window is {} and softcap is {}; neither may be negative", window,
          softcap);
  if (sinks) Expect(kName, "sinks", sinks).dtype({DType::F32}).shape({heads()});
  if (mask) {
    Expect(kName, "mask", mask).dtype({DType::F32}).shape({queries.rows(), mask.columns()});
    require(mask.columns() >= batch.max_kv_length, "attention: the mask has {} columns, too few for {} positions",
            mask.columns(), batch.max_kv_length);
    require(window == 0, "attention: there is both a mask and a window of {}; put the window in the mask", window);
  }
  if (gates) Expect(kName, "gates", gates).dtype({DType::F32}).shape({queries.rows(), 2 * out_shape().columns()});
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Attention::operands() const {
  return {.reads = {queries, cache.keys, cache.values, batch.sequences, batch.pages, sinks, mask, gates},
          .writes = {out}};
}

// For a batch that fills its bounds: every sequence has max_sequence_rows rows and max_kv_length positions.
Cost Attention::cost() const {
  const double rows = queries.rows();
  const double sequence_rows = std::min<double>(batch.max_sequence_rows, rows);
  const double sequences = std::min<double>(std::ceil(rows / sequence_rows), batch.sequences.rows());
  double read = batch.max_kv_length;
  double seen = mask ? read : std::max(read - (sequence_rows - 1) / 2, 1.0);  // By the average query.
  if (window > 0) {
    read = std::min(read, window + sequence_rows - 1);
    seen = std::min<double>(seen, window);
  }
  return {.bytes = sequences * read * cache.position_bytes() + queries.bytes() + out.bytes() +
                   (mask ? 4 * rows * read : 0) + (gates ? gates.bytes() : 0),
          .flops = 2 * rows * heads() * seen * (cache.key_dim() + cache.value_dim())};
}

Problem Attention::problem() const {
  return {.traits =
              cache.traits() + (window > 0 ? " window" : "") + (softcap > 0 ? " softcap" : "") + (mask ? " mask" : ""),
          .sizes = {{"rows", queries.rows()},
                    {"sequence_rows", batch.max_sequence_rows},
                    {"kv_length", batch.max_kv_length},
                    {"heads", heads()},
                    {"kv_heads", cache.kv_heads()}}};
}

void Attention::reference(ReferenceMemory& memory) const {
  const std::vector<double> all_queries = memory.all(queries);
  std::vector<double> sink_scores = memory.all(sinks);
  sink_scores.resize(heads(), -std::numeric_limits<double>::infinity());
  const int group = heads() / cache.kv_heads();
  const int64_t key_dim = cache.key_dim();
  const int64_t value_dim = cache.value_dim();
  std::vector<std::vector<double>> results(out.rows(), std::vector<double>(out.columns()));

  for (const SequenceSpan& sequence : memory.records<SequenceSpan>(batch.sequences)) {
    if (sequence.row_count == 0) continue;
    TEMPER_ASSERT(sequence.row_count <= batch.max_sequence_rows && sequence.kv_length <= batch.max_kv_length);
    for (int kv_head = 0; kv_head < cache.kv_heads(); ++kv_head) {
      const History history = read_history(*this, memory, sequence, kv_head);
      for (int step = 0; step < sequence.row_count; ++step) {
        const int64_t row = sequence.first_row + step;
        const int position = sequence.kv_length - (mask ? 1 : sequence.row_count - step);
        const std::vector<double> row_mask = mask ? memory.row(mask, row) : std::vector<double>{};
        for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
          attend(*this, history, std::span(all_queries).subspan(row * queries.columns() + head * key_dim, key_dim),
                 position, row_mask, sink_scores[head],
                 std::span(results.at(row)).subspan(head * value_dim, value_dim));
        }
      }
    }
  }
  for (int64_t row = 0; row < out.rows(); ++row) {
    if (gates) {
      const std::vector<double> own = memory.row(gates, row);
      for (int64_t i = 0; i < out.columns(); ++i) results[row][i] *= sigmoid(own[i + (i / value_dim + 1) * value_dim]);
    }
    memory.set_row(out, row, results[row]);
  }
}

}  // namespace temper
