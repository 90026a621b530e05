// Two stages: each row's convolution, and then each head of each sequence from its first row to its last. Decode rows
// take the recurrence, and prompt rows go in chunks.
//
// Chunks are counted from a prompt's first row, not a step's. A step that ends within one leaves the matrix at the
// chunk's start and its rows in the log, and the next goes on from them: so a prompt's bits do not depend on where it
// is cut. The head's lag is the number of such rows.

#include "ops/delta_net.h"

#include <array>
#include <bit>
#include <cmath>

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/ops/families.h"

namespace temper::cpu {
namespace {

static_assert(kDeltaTaps == kConvTaps && kChunkRows <= kLogRows);

constexpr size_t kRowParts = 6;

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

  int64_t workspace_bytes() const { return size_bytes(DType::F32, head_floats()); }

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

    const DeltaMatrix matrix{slot(span.to) + shape_.matrix_offset(head), shape_.key_dim, shape_.value_dim};
    if (span.stored == 0) {
      std::fill_n(matrix.cells, head_floats(), 0.0F);
    } else if (span.from != span.to) {
      std::copy_n(slot(span.from) + shape_.matrix_offset(head), head_floats(), matrix.cells);
    }
    // Decode rows end a prompt's last chunk, however short it is. After them there is no lag.
    const int lag = span.stored == 0 ? 0 : lag_of(span.from, head);
    const int first_update = span.stored - (op_.logged ? lag : 0);
    std::array<DeltaUpdate, kLogRows + kChunkRows> updates;
    for (int position = first_update; position < span.position; ++position) {
      const LogEntry entry = logged(span.from, head, position);
      updates[position - first_update] = {entry.key, entry.corrections, *entry.decay};
    }
    const RecurArgs replay{.matrix = matrix,
                           .copy = workspace,
                           .updates = updates.data(),
                           .settled = span.settled - first_update,
                           .update_count = span.position - first_update};
    if (op_.logged) return run_decode_rows(span, head, replay);
    kernels_.recur(replay);
    run_prompt_rows(span, head, matrix, lag);
  }

 private:
  struct LogEntry {
    float* key;
    float* corrections;
    float* decay;
  };

  void run_decode_rows(const StateSpan& span, int head, RecurArgs args) const {
    std::array<DeltaRow, kLogRows> rows;
    for (int i = 0; i < span.row_count; ++i) rows[i] = row_of(span, head, i);
    args.rows = rows.data();
    args.row_count = span.row_count;
    kernels_.recur(args);
    for (int i = 0; i < span.row_count; ++i) {
      gated_norm(span.first_row + i, head);
      log_row(span, head, i, rows[i]);  // Not before now, since it may overwrite an update that was replayed.
    }
    set_lag(span.to, head, 0);
  }

  void run_prompt_rows(const StateSpan& span, int head, const DeltaMatrix& matrix, int lag) const {
    std::array<DeltaRow, kChunkRows> rows;
    for (int i = 0; i < lag; ++i) {
      const LogEntry own = logged(span.to, head, span.position - lag + i);
      const LogEntry source = logged(span.from, head, span.position - lag + i);
      if (span.from != span.to) std::copy(source.key, source.decay + 1, own.key);
      rows[i] = {.key = own.key, .decay = *own.decay, .corrections = own.corrections};
    }
    for (int first = -lag; first < span.row_count; first += kChunkRows) {
      const int known = std::max(-first, 0);
      const int count = std::min(kChunkRows, span.row_count - first);
      for (int i = known; i < count; ++i) rows[i] = row_of(span, head, first + i);
      std::array<const float*, kRowParts * kChunkRows> ahead;
      auto* end = ahead.data();
      for (int index = first + count; index < std::min(first + 2 * kChunkRows, span.row_count); ++index) {
        end = std::ranges::copy(parts_of(span.first_row + index, head), end).out;
      }
      kernels_.solve_chunk({matrix, rows.data(), known, count, ahead.data(), static_cast<int>(end - ahead.data())});
      for (int i = known; i < count; ++i) {
        gated_norm(span.first_row + first + i, head);
        if (count < kChunkRows) log_row(span, head, first + i, rows[i]);
      }
    }
    set_lag(span.to, head, (lag + span.row_count) % kChunkRows);
  }

  int64_t head_floats() const { return int64_t{shape_.key_dim} * shape_.value_dim; }
  // An odd number of heads' lengths, so that a block's rows do not all fall in the same sets of the cache.
  int64_t mixed_stride() const { return round_up(shape_.channels(), 2 * kMaxDeltaDim) + kMaxDeltaDim + 16; }
  float* mixed(int64_t row) const { return reinterpret_cast<float*>(mixed_.get()) + row * mixed_stride(); }
  float* slot(int64_t index) const { return states_.at(index * shape_.state_floats()); }

  LogEntry logged(int index, int head, int position) const {
    float* key = slot(index) + shape_.log_offset(head, position);
    return {key, key + shape_.key_dim, key + shape_.key_dim + shape_.value_dim};
  }

  // The kernels have left the row's corrections there.
  void log_row(const StateSpan& span, int head, int index, const DeltaRow& row) const {
    const LogEntry entry = logged(span.to, head, span.position + index);
    std::copy_n(row.key, shape_.key_dim, entry.key);
    *entry.decay = row.decay;
  }

  // It lies in the padding of the head's first entry. A state that is only timed holds any bits.
  int lag_of(int index, int head) const {
    return std::bit_cast<int32_t>(logged(index, head, 0).decay[1]) & (kChunkRows - 1);
  }
  void set_lag(int index, int head, int lag) const { logged(index, head, 0).decay[1] = std::bit_cast<float>(lag); }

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

  const float* query(int64_t row, int head) const {
    return mixed(row) + int64_t{shape_.key_head_of(head)} * shape_.key_dim;
  }
  const float* value(int64_t row, int head) const {
    return mixed(row) + 2 * int64_t{shape_.keys()} + int64_t{head} * shape_.value_dim;
  }
  const float* z(int64_t row, int head) const {
    return x_.at(row * shape_.columns() + shape_.channels() + int64_t{head} * shape_.value_dim);
  }
  const float* betas(int64_t row) const { return z(row, shape_.value_heads); }  // The alphas follow them.
  float* read(int64_t row, int head) const { return out_.at(row * shape_.values() + int64_t{head} * shape_.value_dim); }

  // All that one head touches of one row.
  std::array<const float*, kRowParts> parts_of(int64_t row, int head) const {
    return {query(row, head), query(row, head) + shape_.keys(), value(row, head), betas(row), z(row, head),
            read(row, head)};
  }

  DeltaRow row_of(const StateSpan& span, int head, int index) const {
    const int64_t row = span.first_row + index;
    const float step = betas(row)[shape_.value_heads + head] + *step_biases_.at(head);
    const float softplus = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
    const float decay = std::exp(*rates_.at(head) * softplus);
    return {.query = query(row, head),
            .key = query(row, head) + shape_.keys(),
            .value = value(row, head),
            .beta = 1 / (1 + std::exp(-betas(row)[head])),
            .decay = decay < kLeastDecay ? 0 : decay,
            .corrections = logged(span.to, head, span.position + index).corrections,
            .read = read(row, head)};
  }

  // The queries' scale of 1 / sqrt(key_dim) cancels in the norm, except against its epsilon.
  void gated_norm(int64_t row, int head) const {
    const int dim = shape_.value_dim;
    kernels_.rescale(read(row, head), dim, std::sqrt(static_cast<float>(dim)),
                     op_.epsilon * static_cast<float>(head_floats()));
    kernels_.gate(read(row, head), gain_.get(), z(row, head), dim);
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

void record(Builder& builder, const Op& op, const Config& config) {
  const auto& net = op.as<DeltaNet>();
  const auto launch = std::make_shared<const DeltaNetLaunch>(builder, net);
  builder.add_row_stage(net.x.rows(), config[0], 0, [launch](int64_t row, std::byte*) { launch->convolve(row); });
  builder.add_stage(
      net.sequences.rows() * net.shape.value_heads, launch->workspace_bytes(),
      [launch](int64_t task, std::byte* workspace) { launch->run_head(task, reinterpret_cast<float*>(workspace)); });
}

}  // namespace

// The two forms round differently, so the kind of row decides between them and no table can.
void add_delta_net(Registry<Builder>& registry, const Machine& machine) {
  for (const bool logged : {true, false}) {
    KernelFamily family = row_family<DeltaNet>(machine);
    family.name = logged ? "recurrent" : "chunked";
    family.legal = [logged](const Op& op, const Config&) { return op.as<DeltaNet>().logged == logged; };
    registry.add(std::move(family), record);
  }
}

}  // namespace temper::cpu
