// Two stages: each row's convolution, and then each head of each sequence from its first row to its last. Prompt rows
// take the recurrence too. Without matrix units the chunked form needs about as many multiplications, and this way a
// prompt's bits do not depend on where it is cut.

#include "ops/delta_net.h"

#include <array>
#include <cmath>

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/ops/families.h"

namespace temper::cpu {
namespace {

static_assert(kDeltaTaps == kConvTaps);

constexpr int kBlockRows = 32;  // Their keys and queries share the first-level cache with a strip of the matrix.

class DeltaNetLaunch {
 public:
  DeltaNetLaunch(Builder& builder, const DeltaNet& op)
      : op_(op),
        shape_(op.shape),
        kernels_(*builder.kernels().delta),
        x_(builder.ref<const float>(op.x)),
        taps_(builder.ref<const float>(op.taps)),
        rates_(builder.ref<const float>(op.rate)),
        step_biases_(builder.ref<const float>(op.step_bias)),
        gain_(builder.ref<const float>(op.gain)),
        spans_(builder.ref<const StateSpan>(op.sequences)),
        states_(builder.ref<float>(op.states)),
        out_(builder.ref<float>(op.out)),
        mixed_(builder.staging(size_bytes(DType::F32, op.x.rows() * mixed_stride()))) {}

  int64_t workspace_bytes() const { return size_bytes(DType::F32, head_floats() + shape_.value_dim); }

  void convolve(int64_t row) const {
    const std::span<const StateSpan> spans(spans_.get(), op_.sequences.rows());
    const auto span = std::ranges::find_if(spans, [&](const StateSpan& s) { return row < s.first_row + s.row_count; });
    if (span == spans.end()) {
      std::fill_n(out_.at(row * shape_.values()), shape_.values(), 0.0F);
      return;
    }
    ConvolveArgs args{.taps = taps_.get(), .out = mixed(row), .channels = shape_.channels()};
    for (int tap = 0; tap < kConvTaps; ++tap) {
      args.inputs[tap] = inputs(*span, static_cast<int>(row) - span->first_row - (kConvTaps - 1) + tap);
    }
    kernels_.convolve(args);
    for (int first = 0; first < 2 * shape_.keys(); first += shape_.key_dim) {
      kernels_.rescale(args.out + first, shape_.key_dim, 1, kDeltaLengthEpsilon);
    }
  }

  void run_head(int64_t task, float* workspace) const {
    const StateSpan& span = *spans_.at(task / shape_.value_heads);
    const auto head = static_cast<int>(task % shape_.value_heads);
    if (span.row_count == 0) return;
    keep_history(span, head);

    float* matrix = slot(span.to) + shape_.matrix_offset(head);
    if (span.stored == 0) {
      std::fill_n(matrix, head_floats(), 0.0F);
    } else if (span.from != span.to) {
      std::copy_n(slot(span.from) + shape_.matrix_offset(head), head_floats(), matrix);
    }
    std::array<DeltaUpdate, kLogRows> updates;
    for (int position = span.stored; position < span.position; ++position) {
      const float* key = logged(span.from, head, position);
      updates[position - span.stored] = {key, key + shape_.key_dim, key[shape_.key_dim + shape_.value_dim]};
    }

    std::array<DeltaRow, kBlockRows> rows;
    for (int first = 0; first < span.row_count; first += kBlockRows) {
      const int count = std::min(kBlockRows, span.row_count - first);
      for (int i = 0; i < count; ++i) {
        rows[i] = row_of(span.first_row + first + i, head);
        rows[i].corrections =
            op_.logged ? logged(span.to, head, span.position + i) + shape_.key_dim : workspace + head_floats();
      }
      kernels_.recur({.matrix = matrix,
                      .copy = op_.logged ? workspace : nullptr,
                      .key_dim = shape_.key_dim,
                      .value_dim = shape_.value_dim,
                      .updates = updates.data(),
                      .settled = first == 0 ? span.settled - span.stored : 0,
                      .update_count = first == 0 ? span.position - span.stored : 0,
                      .rows = rows.data(),
                      .row_count = count});
      for (int i = 0; i < count; ++i) {
        gated_norm(span.first_row + first + i, head, rows[i].read);
        if (!op_.logged) continue;
        // Not before now, since they may overwrite an update that was replayed.
        float* key = logged(span.to, head, span.position + i);
        std::copy_n(rows[i].key, shape_.key_dim, key);
        key[shape_.key_dim + shape_.value_dim] = rows[i].decay;
      }
    }
  }

 private:
  int64_t head_floats() const { return int64_t{shape_.key_dim} * shape_.value_dim; }
  // An odd number of heads' lengths, so that a block's rows do not all fall in the same sets of the cache.
  int64_t mixed_stride() const { return round_up(shape_.channels(), 2 * kMaxDeltaDim) + kMaxDeltaDim + 16; }
  float* mixed(int64_t row) const { return reinterpret_cast<float*>(mixed_.get()) + row * mixed_stride(); }
  float* slot(int64_t index) const { return states_.at(index * shape_.state_floats()); }

  float* logged(int index, int head, int position) const { return slot(index) + shape_.log_offset(head, position); }

  float* history(int index, int position) const { return slot(index) + shape_.history_offset(position); }

  // Of the sequence's row number `index` in this step, which is negative for those of earlier steps.
  const float* inputs(const StateSpan& span, int index) const {
    if (index >= 0) return x_.at(int64_t{span.first_row + index} * shape_.columns());
    return span.position + index < 0 ? nullptr : history(span.from, span.position + index);
  }

  // Each head's task keeps a share of the channels.
  void keep_history(const StateSpan& span, int head) const {
    const auto bound = [&](int64_t share) { return share * shape_.channels() / shape_.value_heads; };
    for (int index = (op_.logged ? 0 : span.row_count) - (kConvTaps - 1); index < span.row_count; ++index) {
      const float* source = inputs(span, index);
      if (source == nullptr || (index < 0 && span.from == span.to)) continue;
      std::copy(source + bound(head), source + bound(head + 1), history(span.to, span.position + index) + bound(head));
    }
  }

  DeltaRow row_of(int64_t row, int head) const {
    const float* betas = x_.at(row * shape_.columns() + shape_.channels() + shape_.values());
    const float step = betas[shape_.value_heads + head] + *step_biases_.at(head);
    const float softplus = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
    const float decay = std::exp(*rates_.at(head) * softplus);
    const float* query = mixed(row) + int64_t{shape_.key_head_of(head)} * shape_.key_dim;
    return {.query = query,
            .key = query + shape_.keys(),
            .value = mixed(row) + 2 * int64_t{shape_.keys()} + int64_t{head} * shape_.value_dim,
            .beta = 1 / (1 + std::exp(-betas[head])),
            .decay = decay < 0x1p-60F ? 0 : decay,  // Its products would be subnormal, and so very slow.
            .read = out_.at(row * shape_.values() + int64_t{head} * shape_.value_dim)};
  }

  // The queries' scale of 1 / sqrt(key_dim) cancels in the norm, except against its epsilon.
  void gated_norm(int64_t row, int head, float* read) const {
    const int dim = shape_.value_dim;
    kernels_.rescale(read, dim, std::sqrt(static_cast<float>(dim)), op_.epsilon * static_cast<float>(head_floats()));
    kernels_.gate(read, gain_.get(), x_.at(row * shape_.columns() + shape_.channels() + int64_t{head} * dim), dim);
  }

  DeltaNet op_;
  DeltaShape shape_;
  const DeltaKernels& kernels_;
  Ref<const float> x_;
  Ref<const float> taps_;
  Ref<const float> rates_;
  Ref<const float> step_biases_;
  Ref<const float> gain_;
  Ref<const StateSpan> spans_;
  Ref<float> states_;
  Ref<float> out_;
  Ref<std::byte> mixed_;  // Each row's queries, keys and values.
};

}  // namespace

void add_delta_net(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<DeltaNet>(machine), [](Builder& builder, const Op& op, const Config& config) {
    const auto& net = op.as<DeltaNet>();
    const auto launch = std::make_shared<const DeltaNetLaunch>(builder, net);
    builder.add_row_stage(net.x.rows(), config[0], 0, [launch](int64_t row, std::byte*) { launch->convolve(row); });
    builder.add_stage(
        net.sequences.rows() * net.shape.value_heads, launch->workspace_bytes(),
        [launch](int64_t task, std::byte* workspace) { launch->run_head(task, reinterpret_cast<float*>(workspace)); });
  });
}

}  // namespace temper::cpu
