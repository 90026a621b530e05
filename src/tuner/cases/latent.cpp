#include "tuner/cases/latent.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/latent.h"
#include "ops/turns.h"

namespace temper {
namespace {

constexpr int kQueryHead = 192;
constexpr float kJitter = 0.25F;

// Queries and entries side by side, as a Linear leaves them. Each entry becomes, once normalised and turned, a multiple
// of numbers that are safe to quantize.
Value make_fused(Workload& workload, const LatentStoreSpec& spec, std::span<const int32_t> positions,
                 std::span<const float> gains, const std::vector<double>& frequencies) {
  const HeadShape& shape = spec.shape;
  const Shape size{std::ssize(positions), int64_t{shape.heads} * kQueryHead + shape.key_dim};
  if (workload.is_timed()) return workload.random_input(DType::F32, size);
  std::vector<float> fused;
  for (const int32_t position : positions) {
    const std::vector<float> queries = workload.random().bell(int64_t{shape.heads} * kQueryHead);
    const std::vector<float> stored = storable_values(workload.random(), shape.key_type, shape.key_dim, kJitter);
    std::vector<double> entry(stored.begin(), stored.end());
    std::ranges::transform(std::span(entry).first(gains.size()), gains, entry.begin(), std::divides{});
    turn(std::span(entry).subspan(gains.size()), turns_at(-position, frequencies, 1 / spec.magnitude), spec.pairing);
    fused.insert(fused.end(), queries.begin(), queries.end());
    fused.insert(fused.end(), entry.begin(), entry.end());
  }
  return workload.input(DType::F32, size, fused);
}

// Each row sees only the latest few entries, so each entry weighs much in some row.
void read_back(Workload& workload, const LatentStoreSpec& spec, const PagedCache& paged) {
  const int key_dim = spec.shape.key_dim;
  Attention op{.queries = workload.random_input(DType::F32, {spec.rows + spec.padding_rows, 2 * key_dim}),
               .cache = paged.cache(),
               .batch = paged.batch(workload, spec.padding_rows > 0),
               .scale = 1 / std::sqrt(static_cast<float>(key_dim)),
               .window = 4};
  workload.add_checked(op);
  workload.allow(op.out, [op, rows = spec.rows](const ReferenceMemory& memory, const Rounding&) {
    return attention_tolerances(op, memory, rows, 3 * unit_roundoff(op.cache.keys.dtype));
  });
}

void record(Workload& workload, const LatentStoreSpec& spec) {
  const HeadShape& shape = spec.shape;
  const SequenceShape sequence{.rows = spec.rows, .kv_length = spec.rows};
  const PagedCache paged(workload, shape, std::span(&sequence, 1));
  std::vector<int32_t> slots = paged.all_slots();
  slots.resize(spec.rows + spec.padding_rows, -1);
  std::vector<int32_t> positions(slots.size());
  for (int32_t& position : positions) position = workload.random().below(1 << 18);
  std::vector<float> gains(shape.value_dim);
  for (float& gain : gains) gain = workload.random().between(0.5F, 1.5F);
  std::vector<float> frequencies((shape.key_dim - shape.value_dim) / 2);
  for (size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(1e-4F, static_cast<float>(i) / frequencies.size());

  const Value fused = make_fused(workload, spec, positions, gains, {frequencies.begin(), frequencies.end()});
  const int64_t query_width = fused.columns() - shape.key_dim;
  LatentStore op{.queries = fused.slice_columns(0, query_width),
                 .heads = shape.heads,
                 .entries = fused.slice_columns(query_width, shape.key_dim),
                 .gain = workload.constant(gains),
                 .rope = {workload.constant(frequencies), spec.pairing, spec.magnitude},
                 .positions = workload.records(positions),
                 .slots = workload.records(slots),
                 .cache = paged.cache()};
  const Value whole = workload.add_checked(op);
  if (workload.is_timed()) return;
  workload.allow(whole, row_tolerance(whole, spec.rows, 2));
  read_back(workload, spec, paged);
  if (!workload.wants_twins()) return;

  const int row = spec.rows - 1;
  const Value alone = workload.copy_of_row(fused, row);
  op.queries = alone.slice_columns(0, query_width);
  op.entries = alone.slice_columns(query_width, shape.key_dim);
  op.positions = workload.records(std::vector{positions[row]});
  op.slots = workload.records(std::vector{slots[row]});
  workload.expect_twin({whole, row * whole.columns(), workload.add_checked(op)});
  workload.allow(op.out, row_tolerance(op.out, 1, 2));
}

Tolerance product_tolerance(const HeadLinear& op) {
  return [op](const ReferenceMemory& memory, const Rounding& rounding) {
    std::vector<double> norms;
    for (int64_t row = 0; row < op.weight.rows(); ++row) {
      const std::vector<double> weights = memory.row(op.weight, row);
      norms.push_back(std::sqrt(dot(weights, weights)));
    }
    const std::vector<double> x = memory.all(op.x);
    const int64_t size = op.inputs() + op.kept();
    std::vector<double> tolerances;
    for (int64_t head = 0; head < op.x.rows() * op.heads(); ++head) {
      const auto own = std::span(x).subspan(head * size, size);
      const double noise = rounding.product_noise(op.weight.dtype, own.first(op.inputs()));
      for (const double norm : std::span(norms).subspan(head % op.heads() * op.outputs(), op.outputs())) {
        tolerances.push_back(kNoiseDeviations * noise * norm);
      }
      for (const double kept : own.last(op.kept())) {
        tolerances.push_back(rounding.operand() * std::abs(kept) + Rounding::kArithmetic);
      }
    }
    return tolerances;
  };
}

void record(Workload& workload, const HeadLinearSpec& spec) {
  HeadLinear op{.x = workload.random_input(DType::F32, {spec.rows, spec.heads * (spec.inputs + spec.kept)}),
                .weight = workload.random_weight(spec.format, {spec.heads, spec.outputs, spec.inputs})};
  const Value whole = workload.add_checked(op);
  workload.allow(whole, product_tolerance(op));
  if (!workload.wants_twins() || spec.rows == 1) return;
  const int64_t row = spec.rows / 2;
  op.x = workload.copy_of_row(op.x, row);
  workload.expect_twin({whole, row * whole.columns(), workload.add_checked(op)});
  workload.allow(op.out, product_tolerance(op));
}

}  // namespace

Case make_case(const LatentStoreSpec& spec) {
  return {.op = LatentStore::kName,
          .name = fmt::format("{} {}{}{}{} rows={}", name_of(spec.row_kind), spec.shape.str(),
                              flag(spec.pairing == RopePairing::Halves, "halves"), flag(spec.magnitude != 1, "scaled"),
                              flag(spec.padding_rows > 0, "padded"), spec.rows),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = spec.rows * spec.shape.heads < 100};
}

Case make_case(const HeadLinearSpec& spec) {
  return {.op = HeadLinear::kName,
          .name = fmt::format("{} {} rows={} heads={} outputs={} inputs={} kept={}", name_of(spec.row_kind),
                              name_of(spec.format), spec.rows, spec.heads, spec.outputs, spec.inputs, spec.kept),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = spec.rows * spec.heads * spec.outputs * spec.inputs < 1 << 21};
}

void add_latent_store_checks(Cases& cases) {
  for (const DType type : kKvTypes) {
    cases.push_back(make_case(LatentStoreSpec{RowKind::Decode, latent_shape(3, type), 5, 2}));
    cases.push_back(
        make_case(LatentStoreSpec{RowKind::Prompt, latent_shape(1, type), 66, 0, RopePairing::Halves, 1.25F}));
  }
  cases.push_back(make_case(LatentStoreSpec{RowKind::Decode, latent_shape(16), 1}));
  cases.push_back(make_case(LatentStoreSpec{RowKind::Prompt, latent_shape(128), 33, 1}));
}

void add_head_linear_checks(Cases& cases) {
  const auto add = [&](const HeadLinearSpec& spec) { cases.push_back(make_case(spec)); };
  for (const DType format : weight_formats()) {
    add({RowKind::Decode, format, cyclic(std::array{1, 2, 9}, cases.size()), 3, 48, 256, 16});
    add({RowKind::Prompt, format, 70, 2, 16, 512, 0});
  }
  for (const RowKind row_kind : kRowKinds) {
    for (const int64_t rows : {1, 17, 131}) {
      add({row_kind, DType::Q5_0, rows, 5, 512, 128, 64});
      add({row_kind, DType::Q4_K, rows, 5, 128, 512, 0});
      add({row_kind, DType::F16, rows, 3, 64, 96, 32});
    }
  }
  add({RowKind::Prompt, DType::F16, 2048, 128, 16, 32, 0});
}

void add_latent_store_benchmarks(Cases& cases) {
  for (const auto& [row_kind, rows] : kStepWidths) {
    cases.push_back(make_case(LatentStoreSpec{row_kind, latent_shape(16), rows}));
  }
}

// DeepSeek-V2-Lite's, in Q4_K_M.
void add_head_linear_benchmarks(Cases& cases) {
  for (const auto& [row_kind, rows] : kStepWidths) {
    cases.push_back(make_case(HeadLinearSpec{row_kind, DType::Q5_0, rows, 16, 512, 128, 64}));
    cases.push_back(make_case(HeadLinearSpec{row_kind, DType::Q4_K, rows, 16, 128, 512, 0}));
  }
}

}  // namespace temper
