#include "tuner/cases/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/latent.h"

namespace temper {
namespace {

using Scores = AttentionSpec::Scores;

constexpr float kScoreDeviation = 2;  // Peaked enough that a single key counts.
constexpr float kLowScore = -1e5F;
constexpr float kShiftingKey = 512;  // Channel 0 of every key, where all scores are to be moved.

// At position 0 the rotation is the identity, so either operator just stores.
void fill_cache(Workload& workload, const PagedCache& paged, const AttentionSpec& spec) {
  const HeadShape& shape = spec.shape;
  const std::vector<int32_t> slots = paged.all_slots();
  const int64_t count = std::ssize(slots) * shape.kv_heads;
  std::vector<float> keys = storable_values(workload.random(), shape.key_type, count * shape.key_dim);
  std::vector<float> values = storable_values(workload.random(), shape.value_type, count * shape.value_dim);
  if (spec.scores == Scores::FarBelowZero) {
    for (int64_t head = 0; head < count; ++head) keys[head * shape.key_dim] = kShiftingKey;
  }
  if (spec.scores == Scores::Equal) {
    std::ranges::fill(keys, shape.latent ? 8.0F : 1.0F);
    std::ranges::fill(values, 8.0F);
  }
  const Value key_input =
      workload.input(DType::F32, {std::ssize(slots), int64_t{shape.kv_heads} * shape.key_dim}, keys);
  if (shape.latent) {
    const int rope_dim = shape.key_dim - shape.value_dim;
    workload.add(LatentStore{.queries = key_input.slice_columns(0, rope_dim),
                             .heads = 1,
                             .entries = key_input,
                             .rope = {.frequencies = workload.constant(std::vector<float>(rope_dim / 2, 1))},
                             .positions = workload.records(std::vector<int32_t>(slots.size())),
                             .slots = workload.records(slots),
                             .cache = paged.cache()});
    return;
  }
  workload.add(RopeStore{
      .queries = key_input,
      .keys = key_input,
      .values = workload.input(DType::F32, {std::ssize(slots), int64_t{shape.kv_heads} * shape.value_dim}, values),
      .rope = {.frequencies = workload.constant(std::vector<float>(shape.key_dim / 2, 1))},
      .positions = workload.records(std::vector<int32_t>(slots.size())),
      .slots = workload.records(slots),
      .cache = paged.cache()});
}

Value make_queries(Workload& workload, const AttentionSpec& spec, int64_t rows, float scale) {
  const Shape shape{rows, int64_t{spec.shape.heads} * spec.shape.key_dim};
  if (spec.scores != Scores::FarBelowZero) return workload.random_input(DType::F32, shape, kScoreDeviation);
  std::vector<float> values = workload.random().bell(shape.elements(), kScoreDeviation);
  for (size_t i = 0; i < values.size(); i += spec.shape.key_dim) values[i] = kLowScore / (kShiftingKey * scale);
  return workload.input(DType::F32, shape, values);
}

// Rows take turns: one adds to every score, one also hides half of its keys, one hides all but a late run of them, and
// one hides all. Columns past a sequence's length hold NaN.
Value make_mask(Workload& workload, const AttentionSpec& spec, int64_t rows, int64_t columns) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  std::vector<float> mask(rows * columns, std::numeric_limits<float>::quiet_NaN());
  int64_t row = 0;
  for (const auto& [count, kv_length] : spec.sequences) {
    for (const int64_t end = row + count; row < end; ++row) {
      for (int key = 0; key < kv_length; ++key) {
        const std::array hidden = {false, workload.random().below(2) == 0, key < kv_length * 7 / 8, true};
        mask[row * columns + key] = cyclic(hidden, row) ? kHidden : workload.random().between(-2, 2);
      }
    }
  }
  return workload.input(DType::F32, {rows, columns}, mask);
}

Tolerance tolerance_of(const Attention& op, const AttentionSpec& spec, int64_t rows) {
  return [=](const ReferenceMemory& memory, const Rounding& rounding) {
    const double operand = std::max(
        {rounding.operand(op.cache.keys.dtype), rounding.operand(op.cache.values.dtype), 4 * Rounding::kArithmetic});
    // An f32 holds a score that far from zero to only a few digits. A soft cap takes the difference of such numbers.
    const double offset = spec.scores == Scores::FarBelowZero ? -kLowScore : op.softcap;
    const double error = operand * (1 + kScoreDeviation) + 4 * unit_roundoff(DType::F32) * offset;
    return attention_tolerances(op, memory, rows, error);
  };
}

void record(Workload& workload, const AttentionSpec& spec, int64_t max_kv_length = 0) {
  const PagedCache paged(workload, spec.shape, spec.sequences, spec.unused_pages);
  if (!workload.is_timed()) fill_cache(workload, paged, spec);
  const float scale = 1 / std::sqrt(static_cast<float>(spec.shape.key_dim));
  Attention op{.queries = make_queries(workload, spec, paged.rows() + spec.padding_rows, scale),
               .cache = paged.cache(),
               .batch = paged.batch(workload, spec.padding_rows > 0, max_kv_length),
               .scale = scale,
               .window = spec.window,
               .softcap = spec.softcap,
               .sinks = spec.sinks ? workload.constant(workload.random().bell(spec.shape.heads, 3)) : Value{}};
  const int64_t rows = op.queries.rows();
  if (spec.mask) op.mask = make_mask(workload, spec, rows, op.batch.max_kv_length + 3);
  if (spec.gates) op.gates = workload.random_input(DType::F32, {rows, 2 * op.out_shape().columns()});
  const Value whole = workload.add_checked(op);
  workload.allow(whole, tolerance_of(op, spec, paged.rows()));
  if (!workload.wants_twins() || rows == 1) return;

  // A middle row of the last sequence, as the only row of a step.
  const SequenceShape last = spec.sequences.back();
  const int from_end = (last.rows + 1) / 2;
  const int64_t row = paged.rows() - from_end;
  for (Value* by_row : {&op.queries, &op.mask, &op.gates}) {
    if (*by_row) *by_row = workload.copy_of_row(*by_row, row);
  }
  op.batch = paged.batch_of_one(workload, spec.sequences.size() - 1, last.kv_length - (spec.mask ? 1 : from_end));
  workload.expect_twin({whole, row * whole.columns(), workload.add_checked(op)});
  workload.allow(op.out, tolerance_of(op, spec, 1));
}

// With the projections on either side, as a model records it. The reference is the absorbed form, whichever form the
// back end takes.
void record_projected(Workload& workload, const AttentionSpec& spec, int max_kv_length) {
  constexpr int kExpanded = 128;
  const HeadShape& shape = spec.shape;
  const int query_size = kExpanded + shape.key_dim - shape.value_dim;
  const PagedCache paged(workload, shape, spec.sequences);
  if (!workload.is_timed()) fill_cache(workload, paged, spec);
  const Shape size{paged.rows() + spec.padding_rows, int64_t{shape.heads} * query_size};
  Attention op{.queries = workload.add(
                   HeadLinear{.x = workload.random_input(DType::F32, size),
                              .weight = workload.random_weight(DType::F16, {shape.heads, shape.value_dim, kExpanded})}),
               .cache = paged.cache(),
               .batch = paged.batch(workload, spec.padding_rows > 0, max_kv_length),
               .scale = kScoreDeviation / std::sqrt(static_cast<float>(shape.key_dim))};
  HeadLinear values{.x = workload.add(op),
                    .weight = workload.random_weight(DType::F16, {shape.heads, kExpanded, shape.value_dim})};
  op.out = workload.add_checked(values);
  op.cache.values.shape = {kExpanded};  // For the tolerances, which go by head.
  workload.allow(op.out, [op, rows = paged.rows()](const ReferenceMemory& memory, const Rounding& rounding) {
    // Each projection rounds as often again as attention does.
    return attention_tolerances(op, memory, rows, std::sqrt(3) * rounding.operand() * (1 + kScoreDeviation));
  });
}

// Rows over keys: "1/100+4/70", or "32x1/4096" for many alike.
std::string batch_name(std::span<const SequenceShape> sequences) {
  const auto name = [](const SequenceShape& one) { return fmt::format("{}/{}", one.rows, one.kv_length); };
  if (sequences.size() > 4) return fmt::format("{}x{}", sequences.size(), name(sequences.back()));
  std::string text;
  for (const SequenceShape& sequence : sequences) text += (text.empty() ? "" : "+") + name(sequence);
  return text;
}

void add(Cases& cases, const AttentionSpec& spec) { cases.push_back(make_case(spec)); }

// A ragged decode step and a ragged prompt, with padding rows.
void add_steps(Cases& cases, AttentionSpec spec) {
  spec.padding_rows = 2;
  spec.row_kind = RowKind::Decode;
  spec.sequences = {{1, 48}, {1, 1}, {3, 130}};
  add(cases, spec);
  spec.row_kind = RowKind::Prompt;
  spec.sequences = {{5, 5}, {19, 70}};
  add(cases, spec);
}

void add_shapes(Cases& cases) {
  using enum DType;
  constexpr std::array<std::pair<int, int>, 10> kHeadSizes = {
      {{32, 32}, {64, 64}, {80, 80}, {96, 96}, {112, 112}, {128, 128}, {192, 192}, {256, 256}, {192, 128}, {576, 512}}};
  for (const auto& [key_dim, value_dim] : kHeadSizes) {
    for (const DType type : {F16, key_dim % 32 == 0 ? Q8_0 : BF16}) {
      add_steps(cases, {.shape = {2, 1, key_dim, value_dim, type, type}});
    }
    add(cases, {RowKind::Decode, {16, 2, key_dim, value_dim}, {{2, 700}, {7, 1500}}});
    add(cases, {RowKind::Prompt, {4, 2, key_dim, value_dim}, {{130, 130}, {150, 333}}});
  }
  for (const auto& [heads, kv_heads] : {std::pair(1, 1),
                                        {3, 3},
                                        {9, 3},
                                        {8, 2},
                                        {5, 1},
                                        {14, 2},
                                        {8, 1},
                                        {12, 1},
                                        {16, 1},
                                        {17, 1},
                                        {71, 1},
                                        {128, 1}}) {
    add_steps(cases, {.shape = {heads, kv_heads, 64, 64}});
  }
  for (const DType keys : kKvTypes) {
    for (const DType values : kKvTypes) {
      const int dim = cyclic(std::array{64, 128}, cases.size() / 2);
      add_steps(cases, {.shape = {4, 2, dim, dim, keys, values}});
    }
    add(cases, {RowKind::Decode, {32, 8, 128, 128, keys, keys}, {{1, 900}, {8, 2100}}});
    add(cases, {RowKind::Prompt, {8, 2, 128, 128, keys, keys}, {{200, 450}}});
  }
}

void add_lengths(Cases& cases) {
  const HeadShape small{2, 1, 64, 64};
  for (const int length : {1, 2, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 513, 1025, 4097}) {
    add(cases, {RowKind::Decode, small, {{1, length}}});
    add(cases, {RowKind::Decode, small, {{std::min(length, 16), length}}});
    if (length < 2000) add(cases, {RowKind::Prompt, {2, 1, 128, 128}, {{length, length}}});
  }
  for (const RowKind row_kind : kRowKinds) {
    for (const int count : {17, 64}) {
      std::vector<SequenceShape> sequences(count);
      for (int i = 0; i < count; ++i) sequences[i] = {1 + i % 3 / 2, 2 + i * 37 % 150};
      add(cases, {row_kind, small, sequences, 3});
    }
    add(cases, {row_kind, {8, 2, 128, 128}, {{1, 5}, {40, 300}, {2, 9000}}, 1});
  }
  add(cases, {RowKind::Prompt, {8, 2, 128, 128}, {{1, 400}, {300, 1000}, {129, 129}}, 82});
}

void add_options(Cases& cases) {
  for (const HeadShape& shape : {HeadShape{4, 2, 64, 64}, HeadShape{2, 1, 128, 128, DType::Q8_0, DType::Q4_0}}) {
    for (const int window : {1, 7, 64, 100}) add_steps(cases, {.shape = shape, .window = window});
    add_steps(cases, {.shape = shape, .softcap = 3});
    add_steps(cases, {.shape = shape, .sinks = true});
    add_steps(cases, {.shape = shape, .window = 33, .softcap = 5, .sinks = true});
    for (const bool sinks : {false, true}) {  // Most splits and tiles have no live key.
      add(cases,
          {.row_kind = RowKind::Decode, .shape = shape, .sequences = {{4, 3000}}, .window = 130, .sinks = sinks});
      add(cases, {.shape = shape, .sequences = {{300, 900}}, .window = 130, .sinks = sinks});
    }
  }
}

void add_masks_and_gates(Cases& cases) {
  using enum DType;
  for (const HeadShape& shape :
       {HeadShape{4, 2, 64, 64}, HeadShape{3, 1, 128, 128, Q8_0, Q4_0}, HeadShape{6, 1, 256, 256}, latent_shape(3)}) {
    add_steps(cases, {.shape = shape, .mask = true});
    add_steps(cases, {.shape = shape, .gates = true});
    add_steps(cases, {.shape = shape, .softcap = 5, .sinks = true, .mask = true, .gates = true});
    add(cases, {.row_kind = RowKind::Decode, .shape = shape, .sequences = {{5, 4500}}, .mask = true, .gates = true});
    add(cases, {.shape = shape, .sequences = {{70, 300}}, .mask = true});
  }
}

void add_pitfalls(Cases& cases) {
  add_steps(cases, {.shape = {2, 1, 64, 64}, .scores = Scores::FarBelowZero});
  for (const RowKind row_kind : kRowKinds) {
    add(cases, {.row_kind = row_kind, .shape = {2, 1, 64, 64}, .sequences = {{2, 65536}}, .scores = Scores::Equal});
    add(cases, {row_kind, {4, 1, 64, 64}, {{2, 40000}}});
    add(cases, {row_kind, {1, 1, 32, 32}, std::vector<SequenceShape>(4096, {16, 16})});  // 65,536 rows.
    // The pages in use lie past 2^31 elements.
    add(cases, {.row_kind = row_kind,
                .shape = {8, 8, 128, 128, DType::Q4_0, DType::Q4_0},
                .sequences = {{3, 100}},
                .unused_pages = 1 << 15});
  }
  add(cases, {.shape = {128, 8, 32, 32}, .sequences = {{2048, 2048}}, .window = 8});
}

void add_latent(Cases& cases) {
  for (const DType type : kKvTypes) {
    add_steps(cases, {.shape = latent_shape(2, type)});
    add(cases, {RowKind::Decode, latent_shape(16, type), {{1, 300}, {4, 600}}});
  }
  for (const int heads : {1, 20, 128}) add_steps(cases, {.shape = latent_shape(heads)});
  for (const int length : {1, 63, 64, 65, 256, 257, 4200}) {
    add(cases, {RowKind::Decode, latent_shape(3), {{std::min(length, 16), length}}});
  }
  add(cases, {RowKind::Decode, latent_shape(2), {{1, 5}, {2, 9000}}, 1});
  add(cases, {RowKind::Decode, latent_shape(128), {{2, 9000}}});
  add(cases, {RowKind::Prompt, latent_shape(4), {{130, 130}, {150, 333}}});
  add_steps(cases, {.shape = {3, 1, 96, 64, DType::Q8_0, DType::Q8_0, true}});
  add_steps(cases, {.shape = latent_shape(2), .window = 33, .softcap = 5, .sinks = true});
  add_steps(cases, {.shape = latent_shape(2), .scores = Scores::FarBelowZero});
  add(cases, {.row_kind = RowKind::Decode, .shape = latent_shape(2), .sequences = {{2, 700}}, .scores = Scores::Equal});
  add(cases, {.shape = latent_shape(2, DType::Q4_0), .sequences = {{3, 100}}, .unused_pages = 1 << 16});
  add(cases, {.shape = latent_shape(128), .sequences = {{513, 513}}, .window = 2});  // Over 65,536 queries.
}

void add_projected(Cases& cases) {
  const auto add = [&](const AttentionSpec& spec, int max_kv_length = 0) {
    Case& made = cases.emplace_back(make_case(spec));
    made.name += fmt::format(" projected{}", flag(max_kv_length > 0, "loose-bound"));
    made.record = [=](Workload& workload) { record_projected(workload, spec, max_kv_length); };
  };
  add({.shape = latent_shape(2), .sequences = {{5, 70}}});
  add({.shape = latent_shape(16), .sequences = {{500, 550}}});
  add({.shape = latent_shape(16, DType::Q5_1), .sequences = {{3, 130}, {480, 480}}, .padding_rows = 2}, 1024);
  add({.shape = latent_shape(7, DType::Q8_0), .sequences = {{600, 600}}}, 1 << 18);  // Too much to expand at once.
}

}  // namespace

Case make_case(const AttentionSpec& spec) {
  const HeadShape& shape = spec.shape;
  int64_t work = 0;  // Multiply-adds, counting a key's storing as eight of its uses.
  for (const auto& [rows, kv_length] : spec.sequences) {
    work += (int64_t{rows} * shape.heads + 8 * shape.kv_heads) * kv_length * (shape.key_dim + shape.value_dim);
  }
  return {.op = Attention::kName,
          .name = fmt::format(
              "{} {} batch={}{}{}{}{}{}{}{}{}{}", name_of(spec.row_kind), shape.str(), batch_name(spec.sequences),
              flag(spec.padding_rows > 0, "padded"), flag(spec.window > 0, fmt::format("window={}", spec.window)),
              flag(spec.softcap > 0, "softcap"), flag(spec.sinks, "sinks"), flag(spec.mask, "mask"),
              flag(spec.gates, "gates"), flag(spec.scores == Scores::FarBelowZero, "low-scores"),
              flag(spec.scores == Scores::Equal, "equal-scores"), flag(spec.unused_pages > 0, "far-pages")),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = work <= 4'000'000 && spec.unused_pages == 0};
}

Case make_case(const BoundedAttentionSpec& bounded) {
  Case made = make_case(bounded.spec);
  made.record = [bounded](Workload& workload) { record(workload, bounded.spec, bounded.max_kv_length); };
  return made;
}

void add_attention_checks(Cases& cases) {
  add_shapes(cases);
  add_lengths(cases);
  add_options(cases);
  add_masks_and_gates(cases);
  add_pitfalls(cases);
  add_latent(cases);
  add_projected(cases);
  add_block_checks(cases, Attention::kName);
}

void add_attention_benchmarks(Cases& cases) {
  using enum DType;
  for (const ReferenceModel& model : kReferenceModels) {
    for (const auto& [row_kind, rows] : kStepWidths) {
      if (row_kind == RowKind::Prompt) {
        add(cases, {row_kind, model.attention, {{rows, rows}}});
        continue;
      }
      for (const int depth : {128, 4096}) {
        add(cases, {row_kind, model.attention, std::vector<SequenceShape>(rows, {1, depth})});
      }
    }
  }
  add(cases, {RowKind::Prompt, {32, 8, 128, 128}, {{16384, 16384}}});
  add(cases, {RowKind::Decode, {32, 8, 128, 128}, {{1, 32768}}});
  for (const HeadShape& shape : {latent_shape(16), latent_shape(128), latent_shape(16, Q8_0), latent_shape(16, Q4_0)}) {
    for (const int rows : {1, 4}) add(cases, {RowKind::Decode, shape, {{rows, 131072}}});
  }
  for (const int depth : {128, 4096}) add(cases, {RowKind::Decode, latent_shape(16), {{1, depth}}});
  for (const HeadShape& shape :
       {HeadShape{24, 4, 256, 256}, HeadShape{16, 16, 192, 128}, HeadShape{32, 8, 128, 128, Q8_0, Q8_0}}) {
    add(cases, {RowKind::Prompt, shape, {{4096, 4096}}});
  }
  for (const DType type : {F16, Q4_0}) {
    for (const HeadShape& shape :
         {HeadShape{24, 4, 256, 256, type, type}, HeadShape{32, 4, 128, 128, type, type}, latent_shape(16, type)}) {
      add(cases, {RowKind::Decode, shape, {{1, 32768}}});
    }
  }
  for (const int heads : {16, 128}) add(cases, {RowKind::Prompt, latent_shape(heads), {{2048, 2048}}});
  for (const auto& [keys, values] : {std::pair(F16, F16), {Q8_0, Q8_0}, {Q4_0, Q4_0}, {Q8_0, Q4_0}}) {
    for (const int rows : {1, 4, 8}) add(cases, {RowKind::Decode, {32, 8, 128, 128, keys, values}, {{rows, 131072}}});
  }
}

}  // namespace temper
