#include "ops/delta_net.h"

#include <algorithm>
#include <cmath>

#include "ops/activations.h"
#include "ops/reference_memory.h"
#include "ops/turns.h"

namespace temper {
namespace {

constexpr int kMaxDeltaHeads = 4096;

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

std::vector<double> unit_length(std::span<const double> head) {
  const double scale = 1 / std::sqrt(dot(head, head) + kDeltaLengthEpsilon);
  std::vector<double> scaled(head.begin(), head.end());
  for (double& element : scaled) element *= scale;
  return scaled;
}

// One sequence's part of the operator. Its matrices are [value_dim, key_dim].
class Recurrence {
 public:
  Recurrence(const DeltaNet& op, ReferenceMemory& memory, const StateSpan& span)
      : op_(op),
        shape_(op.shape),
        memory_(memory),
        span_(span),
        taps_(memory.all(op.taps)),
        rates_(memory.all(op.rate)),
        step_biases_(memory.all(op.step_bias)),
        gains_(memory.all(op.gain)),
        slot_(memory.row(op.states, span.from)),
        matrices_(shape_.matrix_floats()) {
    if (span.stored > 0) std::copy_n(slot_.begin(), matrices_.size(), matrices_.begin());
  }

  void run() {
    replay(span_.stored, span_.settled);
    std::ranges::copy(matrices_, slot_.begin());
    replay(span_.settled, span_.position);
    for (int row = 0; row < span_.row_count; ++row) advance(span_.first_row + row, span_.position + row);
    if (!op_.logged) std::ranges::copy(matrices_, slot_.begin());
    memory_.set_row(op_.states, span_.to, slot_);
  }

 private:
  std::span<double> matrix_row(int head, int value) {
    return std::span(matrices_).subspan((int64_t{head} * shape_.value_dim + value) * shape_.key_dim, shape_.key_dim);
  }

  double* update(int head, int position) { return &slot_[shape_.log_offset(head, position)]; }

  double* history(int position) { return &slot_[shape_.history_offset(position)]; }

  void apply(int head, int position) {
    const double* key = update(head, position);
    const double* corrections = key + shape_.key_dim;
    const double decay = corrections[shape_.value_dim];
    for (int value = 0; value < shape_.value_dim; ++value) {
      const std::span<double> row = matrix_row(head, value);
      for (size_t i = 0; i < row.size(); ++i) row[i] = decay * row[i] + key[i] * corrections[value];
    }
  }

  void replay(int first, int end) {
    for (int position = first; position < end; ++position) {
      for (int head = 0; head < shape_.value_heads; ++head) apply(head, position);
    }
  }

  std::vector<double> convolved(int position) {
    std::vector<double> sums(shape_.channels());
    for (int tap = std::max(kConvTaps - 1 - position, 0); tap < kConvTaps; ++tap) {
      const double* inputs = history(position - (kConvTaps - 1) + tap);
      for (size_t channel = 0; channel < sums.size(); ++channel) {
        sums[channel] += taps_[tap * sums.size() + channel] * inputs[channel];
      }
    }
    for (double& sum : sums) sum = silu(sum);
    return sums;
  }

  void advance(int64_t row, int position) {
    const auto [key_heads, value_heads, key_dim, value_dim, grouped] = shape_;
    const std::vector<double> x = memory_.row(op_.x, row);
    std::copy_n(x.begin(), shape_.channels(), history(position));
    const std::vector<double> mixed = convolved(position);
    const double* z = &x[shape_.channels()];
    const double* betas = z + shape_.values();
    const double* alphas = betas + value_heads;

    std::vector<double> out(shape_.values());
    for (int head = 0; head < value_heads; ++head) {
      const int first_key = shape_.key_head_of(head) * key_dim;
      const int first_value = head * value_dim;
      const std::vector<double> query = unit_length(std::span(mixed).subspan(first_key, key_dim));
      const std::vector<double> key = unit_length(std::span(mixed).subspan(shape_.keys() + first_key, key_dim));
      const double decay = std::exp(rates_[head] * softplus(alphas[head] + step_biases_[head]));

      double* corrections = std::ranges::copy(key, update(head, position)).out;
      for (int value = 0; value < value_dim; ++value) {
        const double predicted = decay * dot(matrix_row(head, value), key);
        corrections[value] = sigmoid(betas[head]) * (mixed[2 * shape_.keys() + first_value + value] - predicted);
      }
      corrections[value_dim] = decay;
      apply(head, position);

      const std::span<double> read = std::span(out).subspan(first_value, value_dim);
      for (int value = 0; value < value_dim; ++value) read[value] = dot(matrix_row(head, value), query);
      for (double& element : read) element /= std::sqrt(key_dim);
      normalise_head(read, gains_, op_.epsilon);
    }
    for (size_t i = 0; i < out.size(); ++i) out[i] *= silu(z[i]);
    memory_.set_row(op_.out, row, out);
  }

  const DeltaNet& op_;
  const DeltaShape& shape_;
  ReferenceMemory& memory_;
  StateSpan span_;
  std::vector<double> taps_;
  std::vector<double> rates_;
  std::vector<double> step_biases_;
  std::vector<double> gains_;
  std::vector<double> slot_;
  std::vector<double> matrices_;
};

}  // namespace

void validate_delta_shape(const DeltaShape& shape) {
  const auto [key_heads, value_heads, key_dim, value_dim, grouped] = shape;
  require(key_heads > 0 && value_heads > 0 && value_heads <= kMaxDeltaHeads && value_heads % key_heads == 0,
          "a delta net's {} value heads cannot share {} key heads evenly, or are more than {}", value_heads, key_heads,
          kMaxDeltaHeads);
  for (const int dim : {key_dim, value_dim}) {
    require(dim > 0 && dim <= kMaxDeltaDim && dim % kDeltaDimStep == 0,
            "a delta net's head size is {}; it must be a multiple of {}, up to {}", dim, kDeltaDimStep, kMaxDeltaDim);
  }
}

void DeltaNet::validate() const {
  validate_delta_shape(shape);
  Expect(kName, "x", x).dtype({DType::F32}).shape({x.rows(), shape.columns()}).contiguous();
  Expect(kName, "taps", taps).dtype({DType::F32}).shape({kConvTaps, shape.channels()}).contiguous();
  Expect(kName, "rate", rate).dtype({DType::F32}).shape({shape.value_heads});
  Expect(kName, "step_bias", step_bias).dtype({DType::F32}).shape({shape.value_heads});
  Expect(kName, "gain", gain).dtype({DType::F32}).shape({shape.value_dim});
  Expect(kName, "sequences", sequences).dtype({DType::I32}).shape({sequences.rows(), sizeof(StateSpan) / 4});
  require(max_sequence_rows >= 1 && (!logged || max_sequence_rows <= kLogRows),
          "delta_net: max_sequence_rows is {}; it must be positive, and at most {} for logged rows", max_sequence_rows,
          kLogRows);
  Expect(kName, "states", states).dtype({DType::F32}).shape({states.rows(), shape.state_floats()}).contiguous();
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands DeltaNet::operands() const {
  return {.reads = {x, taps, rate, step_bias, gain, sequences, states}, .writes = {out, states}};
}

Cost DeltaNet::cost() const {
  const int64_t matrices = std::min(sequences.rows(), x.rows()) * size_bytes(DType::F32, shape.matrix_floats());
  return {.bytes = static_cast<double>(x.bytes() + taps.bytes() + out.bytes() + 2 * matrices),
          .flops = 6.0 * static_cast<double>(x.rows() * shape.matrix_floats())};
}

Problem DeltaNet::problem() const {
  return {.traits = fmt::format("{}/{}", shape.key_dim, shape.value_dim),
          .sizes = {{"rows", max_sequence_rows}, {"sequences", sequences.rows()}, {"heads", shape.value_heads}}};
}

void DeltaNet::reference(ReferenceMemory& memory) const {
  for (const StateSpan& span : memory.records<StateSpan>(sequences)) {
    if (span.row_count > 0) Recurrence(*this, memory, span).run();
  }
}

}  // namespace temper
