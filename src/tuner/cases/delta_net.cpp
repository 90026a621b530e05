// The order inside a slot is each back end's own, so a case is a script of steps from position 0, and it sees a state
// only through the outputs of the steps that follow.

#include "ops/delta_net.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tuner/cases/hybrid.h"

namespace temper {
namespace {

struct Step {
  int rows = 0;  // 0 for each sequence's own number.
  bool logged = true;
  int dropped = 0;         // Rows of the step before that are taken back first.
  bool tentative = false;  // Leaves the earlier rows in the log.
  bool copies = false;     // Every other sequence moves to a new slot.
};

// Between them these wrap both rings, and enter and leave a step in every way.
constexpr Step kDecodeScript[] = {
    {.rows = kLogRows}, {.rows = 5, .dropped = 3},   {.rows = 4, .dropped = 1, .tentative = true},
    {.dropped = 6},     {.rows = 3, .copies = true}, {.rows = 1, .dropped = 3}};
constexpr Step kPromptScript[] = {{.logged = false},
                                  {.rows = 5},
                                  {.logged = false, .dropped = 2, .copies = true},
                                  {.rows = 1, .logged = false, .copies = true},
                                  {.rows = 1}};

// The error of a head's normalised output is about the same in all of its elements. The recurrence corrects its own
// roundings as it goes. Chunks of 16-bit factors, which prompts may take, sum 16 rows' before they can.
Tolerance tolerance_of(const DeltaNet& op, int64_t rows, RowKind kind) {
  return [op, rows, kind](const ReferenceMemory& memory, const Rounding& rounding) {
    const double terms = kind == RowKind::Prompt && rounding.half_delta_net ? 16 : 4;
    const double error =
        kNoiseDeviations * std::sqrt(terms) * (rounding.half_delta_net ? rounding.operand() : Rounding::kArithmetic);
    const std::vector<double> gains = memory.all(op.gain);
    std::vector<double> tolerances;
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<double> x = memory.row(op.x, row);
      const std::vector<double> out = memory.row(op.out, row);
      for (size_t i = 0; i < out.size(); ++i) {
        const double z = x[op.shape.channels() + i];
        const double unit = std::abs(gains[i % gains.size()] * z / (1 + std::exp(-z)));
        tolerances.push_back(error * (unit + std::abs(out[i])));
      }
    }
    tolerances.resize(op.out.shape.elements(), std::numeric_limits<double>::infinity());
    return tolerances;
  };
}

class Script {
 public:
  Script(Workload& workload, const DeltaNetSpec& spec) : workload_(workload), spec_(spec), shape_(spec.shape) {
    const auto count = static_cast<int32_t>(spec.rows.size());
    shared_ = {.shape = shape_,
               .taps = uniform(shape_.channels() * kConvTaps, -0.3F, 0.7F).reshaped({kConvTaps, shape_.channels()}),
               .rate = rates(),
               .step_bias = uniform(shape_.value_heads, -2, 1),
               .gain = uniform(shape_.value_dim, 0.5F, 1.5F),
               .states = workload.is_timed() ? settling_states(count)
                                             : workload.cache(DType::F32, {2 * count + 1, shape_.state_floats()})};
    for (int32_t i = 0; i < count; ++i) spans_.push_back({.to = count - 1 - i});
  }

  void record() {
    if (workload_.is_timed()) return record_timed();
    const bool decodes = spec_.row_kind == RowKind::Decode;
    for (const Step& step : decodes ? std::span<const Step>(kDecodeScript) : kPromptScript) record_step(step);
    if (workload_.wants_twins()) record_twins();
  }

 private:
  struct KeptRow {
    DeltaNet op;
    int64_t row;
  };

  Value uniform(int count, float low, float high) {
    std::vector<float> values(count);
    for (float& value : values) value = workload_.random().between(low, high);
    return workload_.constant(values);
  }

  // Every timed run replays the same log. With random decays, some above 1, the matrices would overflow.
  Value settling_states(int64_t count) {
    const Shape shape{count, shape_.state_floats()};
    return workload_.input(DType::F32, shape, std::vector(shape.elements(), 0.25F));
  }

  Value rates() {
    std::vector<float> values(shape_.value_heads);
    for (size_t head = 0; head < values.size(); ++head) {
      values[head] = -spec_.fastest_rate * cyclic(std::array{1.0F, 1e-3F, 0.1F, 0.01F}, head);
    }
    return workload_.constant(values);
  }

  // The mean keeps queries and keys alike, as a model's are. An output near zero would have no digits to normalise.
  Value random_rows(int64_t rows) {
    const Shape shape{rows, shape_.columns()};
    if (workload_.is_timed()) return workload_.random_input(DType::F32, shape);
    std::vector<float> values = workload_.random().bell(shape.elements());
    for (size_t i = 0; i < values.size(); ++i) values[i] += i % shape.columns() < 2 * size_t(shape_.keys()) ? 1 : 0;
    return workload_.input(DType::F32, shape, values);
  }

  DeltaNet add(const Value& x, std::vector<StateSpan> spans, bool logged) {
    const int64_t rows = spans.back().first_row + spans.back().row_count;
    DeltaNet op = shared_;
    op.x = x;
    op.logged = logged;
    op.max_sequence_rows = std::ranges::max(spans, {}, &StateSpan::row_count).row_count;
    if (x.rows() > rows) {  // As in a plan that serves many batches.
      spans.push_back({});
      op.max_sequence_rows = std::max<int64_t>(op.max_sequence_rows, logged ? kLogRows : 0);
    }
    op.sequences = workload_.records(spans);
    workload_.add_checked(op);
    workload_.allow(op.out, tolerance_of(op, rows, spec_.row_kind));
    return op;
  }

  void record_timed() {
    const bool logged = spec_.row_kind == RowKind::Decode;
    int32_t rows = 0;
    for (size_t i = 0; i < spans_.size(); ++i) {
      const int32_t count = spec_.rows[i];
      spans_[i] = {rows, count, 1000, logged ? 1000 - count : 1000, 1000, spans_[i].to, spans_[i].to};
      rows += count;
    }
    add(random_rows(rows), spans_, logged);
  }

  void record_step(const Step& step) {
    const auto count = static_cast<int32_t>(spans_.size());
    int32_t rows = 0;
    for (int32_t i = 0; i < count; ++i) {
      StateSpan& span = spans_[i];
      const int32_t end = span.position + span.row_count;
      const int32_t stored = was_logged_ ? span.settled : end;
      span = {.first_row = rows,
              .row_count = step.rows > 0 ? step.rows : spec_.rows[i],
              .position = end - step.dropped,
              .stored = stored,
              .settled = step.tentative ? stored + 1 : end - step.dropped,
              .from = span.to,
              .to = step.copies && i % 2 == 0 ? (span.to + count) % (2 * count) : span.to};
      rows += span.row_count;
    }
    was_logged_ = step.logged;
    const DeltaNet op = add(random_rows(rows + spec_.padding_rows), spans_, step.logged);
    kept_.resize(spans_.back().position);
    for (int row = spans_.back().first_row; row < rows; ++row) kept_.push_back({op, row});
  }

  // The last sequence's rows again, one a step, with none ever dropped.
  void record_twins() {
    const auto slot = static_cast<int32_t>(2 * spans_.size());
    for (int32_t position = 0; position < std::ssize(kept_); ++position) {
      const auto& [op, row] = kept_[position];
      const StateSpan span{0, 1, position, std::max(position - 1, 0), position, slot, slot};
      workload_.expect_twin({op.out, row * shape_.values(), add(workload_.copy_of_row(op.x, row), {span}, true).out});
    }
  }

  Workload& workload_;
  const DeltaNetSpec& spec_;
  const DeltaShape& shape_;
  DeltaNet shared_;  // The operands that every step has.
  std::vector<StateSpan> spans_;
  bool was_logged_ = false;
  std::vector<KeptRow> kept_;  // Where each position of the last sequence was computed.
};

}  // namespace

Case make_case(const DeltaNetSpec& spec) {
  const int rows = std::accumulate(spec.rows.begin(), spec.rows.end(), 0);
  const int steps_rows =
      2 * rows + (spec.row_kind == RowKind::Decode ? 32 : 8) * static_cast<int>(spec.rows.size() + 1);
  return {.op = DeltaNet::kName,
          .name = fmt::format("{} heads={}/{} dim={}/{}{}{}{} sequences={} rows={}", name_of(spec.row_kind),
                              spec.shape.key_heads, spec.shape.value_heads, spec.shape.key_dim, spec.shape.value_dim,
                              flag(spec.shape.grouped, "grouped"), flag(spec.padding_rows > 0, "padded"),
                              flag(spec.fastest_rate != 2, fmt::format("rate={}", spec.fastest_rate)), spec.rows.size(),
                              rows),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { Script(workload, spec).record(); },
          .quick = int64_t{steps_rows} * spec.shape.matrix_floats() < 1 << 23};
}

void add_delta_net_checks(Cases& cases) {
  const auto add = [&](const DeltaNetSpec& spec) { cases.push_back(make_case(spec)); };
  for (const DeltaShape& shape : {DeltaShape{1, 2, 128, 128}, DeltaShape{2, 4, 16, 16, true}, DeltaShape{2, 6, 32, 48},
                                  DeltaShape{1, 1, 112, 80}, DeltaShape{3, 3, 64, 64}}) {
    add({.row_kind = RowKind::Decode, .shape = shape, .rows = {1}});
    add({.row_kind = RowKind::Decode, .shape = shape, .rows = {4, 1, kLogRows}, .padding_rows = 3});
    add({.shape = shape, .rows = {2, kLogRows}});
    add({.shape = shape, .rows = {65, 1, 17}, .padding_rows = 5});
    add({.shape = shape, .rows = {64, 200, 63}});
  }
  for (const float rate : {1e-3F, 200.0F}) {  // Nothing is forgotten; everything is, at once.
    add({.shape = {1, 2, 32, 32}, .rows = {300}, .fastest_rate = rate});
    add({.row_kind = RowKind::Decode, .shape = {1, 2, 32, 32}, .rows = {9}, .fastest_rate = rate});
  }
  add({.shape = {2, 6, 128, 128, true}, .rows = {1000, 130}});
  add({.shape = kDeltaShapes[2], .rows = {70}});
  add({.row_kind = RowKind::Decode, .shape = kDeltaShapes[1], .rows = {3}});
  add({.row_kind = RowKind::Decode, .shape = {1, 2, 32, 32}, .rows = std::vector(64, 1)});
  add({.shape = {1, 1, 16, 16}, .rows = {65536}});
}

void add_delta_net_benchmarks(Cases& cases) {
  for (const DeltaShape& shape : kDeltaShapes) {
    for (const auto& [row_kind, rows] : kStepWidths) {
      const bool decodes = row_kind == RowKind::Decode;
      cases.push_back(make_case(
          {.row_kind = row_kind, .shape = shape, .rows = decodes ? std::vector(rows, 1) : std::vector{rows}}));
    }
    cases.push_back(make_case({.row_kind = RowKind::Decode, .shape = shape, .rows = {4}}));
  }
}

}  // namespace temper
