#include "ops/linear.h"

#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "tuner/cases/suites.h"

namespace temper {
namespace {

// A projection's sum for one row and output, and how far rounding may move it.
struct Sum {
  double value = 0;  // Computed only where gating needs it.
  double error = 0;
};

// One row after a low-rank part's first factor and its gains: each rank's value, and the deviation of its error.
struct NarrowRow {
  std::vector<double> values;
  std::vector<double> noise;
};

// Activations may have 16 bits before and after the first factor, in the type that any of the matrices calls for.
std::vector<NarrowRow> narrow_rows(const Linear& op, const Projection& projection, int64_t first_rank,
                                   const ReferenceMemory& memory, const Rounding& rounding) {
  std::vector<NarrowRow> rows(op.x.rows());
  if (!projection.low_rank) return rows;
  const auto& [down, up] = *projection.low_rank;
  const double operand = 1.5 * std::max({rounding.operand(projection.weight.dtype), rounding.operand(down.dtype),
                                         rounding.operand(up.dtype)});
  const double summing = unit_roundoff(DType::F32) * std::sqrt(op.x.columns());
  const std::vector<double> matrix = memory.all(down);
  for (int64_t row = 0; row < op.x.rows(); ++row) {
    const std::vector<double> x = memory.row(op.x, row);
    const std::vector<double> gains = memory.row(op.rank_gains, row);
    const double x_noise = (operand + summing) * root_mean_square(x);
    for (int64_t rank = 0; rank < down.rows(); ++rank) {
      const auto weights = std::span(matrix).subspan(rank * x.size(), x.size());
      const double gain = gains[first_rank + rank];
      const double value = gain * dot(weights, x);
      rows[row].values.push_back(value);
      rows[row].noise.push_back(std::hypot(gain * x_noise * std::sqrt(dot(weights, weights)), operand * value));
    }
  }
  return rows;
}

std::vector<std::vector<Sum>> sums_of(const Linear& op, const ReferenceMemory& memory, const Rounding& rounding) {
  const int64_t rows = op.x.rows();
  std::vector<std::vector<double>> x(rows);
  for (int64_t row = 0; row < rows; ++row) x[row] = memory.row(op.x, row);

  std::vector<std::vector<Sum>> sums(rows);
  int64_t first_rank = 0;
  for (const Projection& projection : op.projections) {
    const auto& [weight, bias, low_rank] = projection;
    const std::vector<NarrowRow> narrow = narrow_rows(op, projection, first_rank, memory, rounding);
    first_rank += projection.rank();
    std::vector<double> noise(rows);
    for (int64_t row = 0; row < rows; ++row) noise[row] = rounding.product_noise(weight.dtype, x[row]);
    const std::vector<double> biases = memory.all(bias);
    for (int64_t output = 0; output < weight.rows(); ++output) {
      const std::vector<double> weights = memory.row(weight, output);
      const double norm = std::sqrt(dot(weights, weights));
      const std::vector<double> up = low_rank ? memory.row(low_rank->up, output) : std::vector<double>{};
      const double offset = bias ? biases[output] : 0;
      for (int64_t row = 0; row < rows; ++row) {
        double variance = std::pow(noise[row] * norm, 2);
        for (size_t rank = 0; rank < up.size(); ++rank) variance += std::pow(up[rank] * narrow[row].noise[rank], 2);
        sums[row].push_back({.value = op.gated ? dot(weights, x[row]) + dot(up, narrow[row].values) + offset : 0,
                             .error = kNoiseDeviations * std::sqrt(variance)});
      }
    }
  }
  return sums;
}

// SiLU's slope is under 1.1, and its size under its argument's.
double gated_error(const Sum& gate, const Sum& up, const Rounding& rounding) {
  return 1.1 * gate.error * (std::abs(up.value) + up.error) +
         std::abs(gate.value) * (up.error + 4 * rounding.operand() * std::abs(up.value));
}

Tolerance tolerance_of(const Linear& op) {
  return [op](const ReferenceMemory& memory, const Rounding& rounding) {
    const std::vector<std::vector<Sum>> sums = sums_of(op, memory, rounding);
    const int64_t outputs = op.outputs();
    std::vector<double> tolerances = memory.all(op.out);
    for (int64_t row = 0; row < op.x.rows(); ++row) {
      for (int64_t i = 0; i < outputs; ++i) {
        double& value = tolerances[row * outputs + i];
        value = 2 * rounding.operand() * std::abs(value) + Rounding::kArithmetic +
                (op.gated ? gated_error(sums[row][i], sums[row][outputs + i], rounding) : sums[row][i].error);
      }
    }
    return tolerances;
  };
}

// Uniform, so that 8 bits lose little and tolerances stay tight; but each run of 32 has a scale of its own, and a
// few are all zero.
Value make_x(Workload& workload, const LinearSpec& spec) {
  const Shape shape{spec.rows, spec.inputs};
  if (workload.is_timed()) return workload.random_input(DType::F32, shape);
  Random& random = workload.random();
  std::vector<float> values(shape.elements());
  float scale = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % 32 == 0) scale = spec.magnitude * random.between(1, 2);
    values[i] = scale * random.between(-1, 1);
  }
  if (spec.rows > 2) std::fill_n(values.begin() + spec.inputs, std::min<int64_t>(spec.inputs, 256), 0.0F);
  return workload.input(DType::F32, shape, values);
}

// A Linear sees its gains as some columns of a wider input, at no particular alignment.
constexpr int64_t kGainsMargin = 3;

Value make_gains(Workload& workload, const LinearSpec& spec, int64_t rank) {
  const Shape shape{spec.rows, rank + 2 * kGainsMargin};
  std::vector<float> gains(shape.elements());
  for (float& gain : gains) gain = workload.random().between(-2, 2);
  for (int64_t row = 0; spec.zero_gains && row < spec.rows; ++row) {
    std::fill_n(gains.begin() + row * shape.columns() + kGainsMargin, row % 2 == 0 ? rank : rank / 2, 0.0F);
  }
  return workload.input(DType::F32, shape, gains);
}

// Row `row` of `op`, computed alone, must have the same bits. Without `gains`, it is computed with no low-rank part.
void add_twin(Workload& workload, Linear op, int64_t row, const Value& gains) {
  const Value whole = op.out;
  op.x = workload.copy_of_row(op.x, row);
  if (op.residual) op.residual = workload.copy_of_row(op.residual, row);
  if (gains) {
    op.rank_gains = workload.copy_of_row(gains, row).slice_columns(kGainsMargin, op.rank());
  } else {
    op.rank_gains = {};
    for (Projection& projection : op.projections) projection.low_rank.reset();
  }
  workload.expect_twin({whole, row * op.outputs(), workload.add_checked(op)});
  workload.allow(op.out, tolerance_of(op));
}

void record(Workload& workload, const LinearSpec& spec) {
  Linear op{.x = make_x(workload, spec), .gated = spec.gated};
  for (const auto& [format, outputs, rank] : spec.matrices) {
    op.projections.push_back({.weight = workload.random_weight(format, {outputs, spec.inputs}),
                              .bias = spec.bias ? workload.constant(workload.random().bell(outputs)) : Value{}});
    if (rank == 0) continue;
    op.projections.back().low_rank = {.down = workload.random_weight(spec.low_rank_format, {rank, spec.inputs}),
                                      .up = workload.random_weight(spec.low_rank_format, {outputs, rank})};
  }
  const Value gains = op.rank() > 0 ? make_gains(workload, spec, op.rank()) : Value{};
  if (gains) op.rank_gains = gains.slice_columns(kGainsMargin, op.rank());
  if (spec.residual) op.residual = workload.random_input(DType::F32, op.out_shape());
  const Value whole = workload.add_checked(op);
  workload.allow(whole, tolerance_of(op));
  if (!workload.wants_twins()) return;
  if (spec.rows > 1) add_twin(workload, op, spec.rows - 1, gains);
  if (spec.zero_gains) add_twin(workload, op, 0, {});
}

class Checks {
 public:
  explicit Checks(Cases& cases) : cases_(cases) {}

  // Each format meets each kind of kernel, with whole and partial tiles on every axis.
  void add_format(DType format) {
    const int64_t block = std::max(info(format).block_elements, 32);
    const int64_t ragged = block == 256 ? 768 : round_up<int64_t>(576, block);
    add({RowKind::Decode, {{format, 48}}, 1, 512});
    add({RowKind::Decode, {{format, next({1, 7, 19, 33})}}, next({2, 3, 5, 8}), block});
    add({RowKind::Decode, {{format, next({21, 40, 67})}}, next({4, 9, 17}), ragged});
    add({RowKind::Prompt, {{format, next({5, 24, 35})}}, next({1, 6, 13}), ragged});
    add({RowKind::Prompt, {{format, next({64, 72, 37})}}, next({33, 40, 65}), round_up<int64_t>(192, block)});
    add({.row_kind = RowKind::Decode,
         .matrices = {{format, 24}, {format, 24}},
         .rows = 3,
         .inputs = 256,
         .gated = true});
    add({.matrices = {{format, 20}, {format, 20}}, .rows = 18, .inputs = 256, .gated = true, .residual = true});
    add({.row_kind = RowKind::Decode, .matrices = {{format, 272}}, .rows = 35, .inputs = 4096, .residual = true});
    add({.matrices = {{format, 300}}, .rows = 150, .inputs = 1280, .bias = true});
  }

  void add_remainders(DType format) {
    const int64_t block = info(format).block_elements;
    for (const RowKind row_kind : kRowKinds) {
      for (const int rows : {2, 7, 8, 9, 15, 16, 17, 31, 32, 63, 64, 65, 127, 129, 257, 519}) {
        add({row_kind, {{format, next({16, 17, 31, 9, 32})}}, rows, block == 256 ? 256 : next({192, 64, 96})});
      }
      for (const int outputs : {2, 15, 63, 65, 127, 128, 129, 255, 257, 1030}) {
        add({row_kind, {{format, outputs}}, next({1, 3, 10}), std::max<int64_t>(block, 64)});
      }
      for (const int blocks : {3, 5, 7, 9, 11, 17, 31, 33, 43, 56, 63, 65, 129}) {
        add({row_kind, {{format, next({8, 18})}}, next({1, 2, 5}), blocks * block});
      }
    }
  }

  // Bit 0 of `options` adds biases, and bit 1 a residual.
  void add_epilogues(DType first, DType second, DType third) {
    for (const RowKind row_kind : kRowKinds) {
      for (int options = 0; options < 4; ++options) {
        const int64_t rows = row_kind == RowKind::Decode ? next({1, 4, 11}) : next({19, 34, 3});
        const bool bias = (options & 1) != 0;
        const bool residual = (options & 2) != 0;
        const int64_t small = next({16, 13, 32});
        add({row_kind, {{first, 2 * small}, {second, small}, {third, small}}, rows, 256, false, bias, residual});
        add({row_kind, {{first, 2 * small}, {third, 2 * small}}, rows, 256, true, bias, residual});
      }
    }
  }

  void add_large(DType format) {
    for (const int rows : {1, 8, 32}) add({RowKind::Decode, {{format, 1024}}, rows, 4096});
    add({.row_kind = RowKind::Decode, .matrices = {{format, 256}}, .rows = 5, .inputs = 14336, .residual = true});
    add({RowKind::Decode, {{format, 9000}, {format, 9000}}, 2, 512, true});
    add({RowKind::Decode, {{format, 400}}, 200, 1024});
    add({RowKind::Prompt, {{format, 1024}, {format, 256}, {format, 256}}, 512, 512});
    add({RowKind::Prompt, {{format, 2200}, {format, 2200}}, 300, 256, true});
    add({.matrices = {{format, 256}}, .rows = 130, .inputs = 8192, .residual = true});
    for (const RowKind row_kind : kRowKinds) {
      for (const float magnitude : {1e-2F, 1e3F}) {
        add({.row_kind = row_kind, .matrices = {{format, 32}}, .rows = 4, .inputs = 1024, .magnitude = magnitude});
      }
    }
  }

  void add_low_ranks(RowKind row_kind) {
    using enum DType;
    const bool decode = row_kind == RowKind::Decode;
    const auto rows = [&] { return decode ? next({1, 2, 5, 8, 9, 19}) : next({3, 17, 33, 40, 70}); };
    const auto add_adapted = [&](LinearSpec spec) {
      spec.low_rank_format = cyclic(kFloatTypes, cases_.size());
      add(spec);
      spec.zero_gains = true;
      add(spec);
    };
    for (const int rank : {1, 2, 3, 7, 8, 15, 16, 17, 24, 32, 33, 48, 64, 65, 96, 128, 130}) {
      add_adapted(
          {row_kind, {{cyclic(std::array{Q4_K, F16, Q8_0, Q6_K}, rank % 5), next({16, 37, 48}), rank}}, rows(), 256});
    }
    for (int options = 0; options < 4; ++options) {
      const bool bias = (options & 1) != 0;
      const bool residual = (options & 2) != 0;
      add_adapted({row_kind, {{Q4_K, 32, 8}, {Q4_K, 16, 8}, {Q6_K, 16, 8}}, rows(), 256, false, bias, residual});
      add_adapted({row_kind, {{Q4_0, 26, 5}, {BF16, 13, 0}, {F16, 13, 18}}, rows(), 96, false, bias, residual});
      add_adapted({row_kind, {{Q4_K, 40, 16}, {Q4_K, 40, 16}}, rows(), 256, true, bias, residual});
      add_adapted({row_kind, {{F16, 21, 3}, {Q8_0, 21, 20}}, rows(), 64, true, bias, residual});
    }
    for (int adapted = 0; adapted < 3; ++adapted) {
      LinearSpec spec{row_kind, {{Q8_0, 48}, {Q8_0, 24}, {Q8_0, 24}}, rows(), 128};
      spec.matrices[adapted].rank = 12;
      add_adapted(spec);
      if (adapted == 0) continue;
      spec.matrices.erase(spec.matrices.begin());
      spec.gated = true;
      add_adapted(spec);
    }
    // As many adapters at once: the hidden values of four rows are more than some GPUs' shared memory holds.
    add_adapted({row_kind, {{Q4_K, 32, 4096}, {Q4_K, 16, 4096}, {Q6_K, 16, 4096}}, 5, 256});
    // As an embedding's adapter is applied: the inputs are as few as the rank.
    for (const int rank : {4, 32}) add_adapted({row_kind, {{F16, 72, rank}}, rows(), rank, false, false, true});
    add_adapted({row_kind, {{IQ2_XS, 24, 8}}, rows(), 256});
    for (const int count : {1, decode ? 35 : 300}) {
      add_adapted({row_kind, {{Q4_K, 512, 16}, {Q4_K, 128, 16}, {Q6_K, 128, 16}}, count, 1024});
      add_adapted({row_kind, {{Q4_K, 600, 64}, {Q4_K, 600, 64}}, count, 512, true});
      add_adapted({row_kind, {{Q6_K, 130, 48}}, count / 2 + 1, 14336, false, false, true});
    }
    for (const float magnitude : {1e-2F, 1e3F}) {
      add({.row_kind = row_kind, .matrices = {{Q4_K, 32, 16}}, .rows = 4, .inputs = 1024, .magnitude = magnitude});
    }
  }

  void add(const LinearSpec& spec) { cases_.push_back(make_case(spec)); }

 private:
  int64_t next(std::initializer_list<int64_t> sizes) { return cyclic(sizes, random_.below(60)); }

  Cases& cases_;
  Random random_{1};
};

}  // namespace

Case make_case(const LinearSpec& spec) {
  std::string formats;
  std::string outputs;
  std::string ranks;
  int64_t weights = 0;
  bool adapted = false;
  for (const LinearSpec::Matrix& matrix : spec.matrices) {
    formats += fmt::format("{}{}", weights > 0 ? "+" : "", name_of(matrix.format));
    outputs += fmt::format("{}{}", weights > 0 ? "+" : "", matrix.outputs);
    ranks += fmt::format("{}{}", weights > 0 ? "+" : "", matrix.rank);
    weights += matrix.outputs * spec.inputs + matrix.rank * (matrix.outputs + spec.inputs);
    adapted |= matrix.rank > 0;
  }
  const std::string lora = flag(adapted, fmt::format("lora factors={} rank={}{}", name_of(spec.low_rank_format), ranks,
                                                     flag(spec.zero_gains, "zero-gains")));
  return {.op = Linear::kName,
          .name = fmt::format("{} {}{}{}{}{}{} rows={} outputs={} inputs={}", name_of(spec.row_kind), formats,
                              flag(spec.gated, "gated"), flag(spec.bias, "bias"), flag(spec.residual, "residual"),
                              flag(spec.magnitude != 1, fmt::format("magnitude={}", spec.magnitude)), lora, spec.rows,
                              outputs, spec.inputs),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = std::max<int64_t>(spec.rows, 8) * weights <= 1'250'000};
}

void add_linear_checks(Cases& cases) {
  using enum DType;
  Checks checks(cases);
  for (const DType format : weight_formats()) checks.add_format(format);
  for (const DType format : {F16, Q8_0, Q4_K}) checks.add_remainders(format);
  checks.add_epilogues(Q4_K, Q4_K, Q6_K);
  checks.add_epilogues(F16, F16, F16);
  checks.add_epilogues(Q4_0, BF16, IQ4_XS);
  for (const DType format : {F16, BF16, Q8_0, Q4_0, Q4_K, Q6_K}) checks.add_large(format);
  for (const RowKind row_kind : kRowKinds) {
    for (const DType format : {F32, BF16}) {
      for (const int inputs : {1, 8, 31, 100}) checks.add({row_kind, {{format, 19}}, 5, inputs});
    }
    for (const int count : {65535, 65536}) {
      checks.add({row_kind, {{Q8_0, 8}}, count, 32});
      checks.add({row_kind, {{Q8_0, count}}, 3, 32});
    }
  }
  for (const RowKind row_kind : kRowKinds) checks.add_low_ranks(row_kind);
  add_block_checks(cases, Linear::kName);
}

// The widths of one matrix follow one another, so that it is packed once.
void add_linear_benchmarks(Cases& cases) {
  const auto add_widths = [&](LinearSpec spec, int max_rows) {
    for (const auto& [row_kind, rows] : kStepWidths) {
      spec.row_kind = row_kind;
      spec.rows = rows;
      if (rows <= max_rows) cases.push_back(make_case(spec));
    }
  };
  for (const auto& [width, hidden, vocabulary, attention, head_norm, format, sensitive] : kReferenceModels) {
    const int64_t queries = int64_t{attention.heads} * attention.key_dim;
    const int64_t keys = int64_t{attention.kv_heads} * attention.key_dim;
    add_widths({.matrices = {{format, queries}, {format, keys}, {sensitive, keys}}, .inputs = width}, 4096);
    add_widths({.matrices = {{format, width}}, .inputs = queries, .residual = true}, 4096);
    add_widths({.matrices = {{format, hidden}, {format, hidden}}, .inputs = width, .gated = true}, 4096);
    add_widths({.matrices = {{format, width}}, .inputs = hidden, .residual = true}, 4096);
    if (sensitive != format) add_widths({.matrices = {{sensitive, width}}, .inputs = hidden, .residual = true}, 4096);
    add_widths({.matrices = {{sensitive, vocabulary}}, .inputs = width}, 32);
  }
  for (const int rows : {1, 2, 4, 5, 8, 9, 16, 17, 32, 33, 48, 64})
    cases.push_back(make_case(LinearSpec{RowKind::Decode, {{DType::Q4_K, 57344}}, rows, 4096}));
  for (const int rows : {1, 8, 9, 32, 33, 64, 65, 128, 129, 192, 256, 257, 384, 385, 512})
    cases.push_back(make_case(LinearSpec{RowKind::Prompt, {{DType::Q4_K, 57344}}, rows, 4096}));
  add_widths({.matrices = {{DType::Q8_0, 3072}, {DType::Q8_0, 3072}}, .inputs = 1024, .gated = true}, 512);

  // Llama-3.1-8B's four products, with an adapter on every projection.
  using enum DType;
  for (LinearSpec spec : {LinearSpec{.matrices = {{Q4_K, 4096}, {Q4_K, 1024}, {Q6_K, 1024}}, .inputs = 4096},
                          LinearSpec{.matrices = {{Q4_K, 4096}}, .inputs = 4096, .residual = true},
                          LinearSpec{.matrices = {{Q4_K, 14336}, {Q4_K, 14336}}, .inputs = 4096, .gated = true},
                          LinearSpec{.matrices = {{Q4_K, 4096}}, .inputs = 14336, .residual = true}}) {
    for (const int rank : {8, 16, 32, 48, 64}) {
      for (LinearSpec::Matrix& matrix : spec.matrices) matrix.rank = rank;
      add_widths(spec, 512);
    }
  }
}

}  // namespace temper
