#include <algorithm>
#include <cmath>
#include <limits>

#include "tuner/cases/suites.h"

namespace temper {
namespace {

constexpr int kEarlierRows = 3;  // Stored first, by an operator of their own: the main one must leave them be.
constexpr float kJitter = 0.25F;

class Builder {
 public:
  Builder(Workload& workload, const RopeStoreSpec& spec)
      : workload_(workload), random_(workload.random()), spec_(spec), shape_(spec.shape) {
    const int pairs = spec.pairs > 0 ? spec.pairs : shape_.key_dim / 2;
    for (int pair = 0; pair < pairs; ++pair) frequencies_.push_back(std::pow(5e5F, -static_cast<float>(pair) / pairs));
    shared_ = {
        .epsilon = 1e-5F, .gated = spec.gated, .rope = {workload.constant(frequencies_), spec.pairing, spec.magnitude}};
    key_gains_.assign(shape_.key_dim, 1);
    if (!spec.norm) return;
    std::vector<float> query_gains(shape_.key_dim);
    for (float& gain : query_gains) gain = random_.between(0.5F, 1.5F);
    for (float& gain : key_gains_) gain = random_.between(0.5F, 1.5F);
    shared_.query_gain = workload.constant(query_gains);
    shared_.key_gain = workload.constant(key_gains_);
  }

  void record() {
    const int earlier = workload_.is_timed() ? 0 : kEarlierRows;
    const SequenceShape sequence{.rows = spec_.rows, .kv_length = earlier + spec_.rows};
    const PagedCache paged(workload_, shape_, std::span(&sequence, 1));
    shared_.cache = paged.cache();
    std::vector<int32_t> slots = paged.all_slots();
    if (earlier > 0) {
      const std::vector<int32_t> positions = random_positions(earlier);
      workload_.add(make_op(make_fused(positions), positions, {slots.begin(), slots.begin() + earlier}));
      slots.erase(slots.begin(), slots.begin() + earlier);
    }
    slots.resize(spec_.rows + spec_.padding_rows, -1);

    const std::vector<int32_t> positions = random_positions(std::ssize(slots));
    const Value fused = make_fused(positions);
    RopeStore op = make_op(fused, positions, slots);
    workload_.add_checked(op);
    if (workload_.is_timed()) return;
    workload_.allow(op.out, row_tolerance(op.out, spec_.rows, 2));
    read_back(paged, op.out);
    if (!workload_.wants_twins()) return;

    const int row = spec_.rows - 1;
    RopeStore alone = make_op(workload_.copy_of_row(fused, row), {positions[row]}, {slots[row]});
    workload_.expect_twin({op.out, row * op.out.columns(), workload_.add_checked(alone)});
    workload_.allow(alone.out, row_tolerance(alone.out, 1, 2));
  }

 private:
  int64_t query_width() const { return int64_t{shape_.heads} * shape_.key_dim * (spec_.gated ? 2 : 1); }
  int64_t key_width() const { return int64_t{shape_.kv_heads} * shape_.key_dim; }
  int64_t value_width() const { return int64_t{shape_.kv_heads} * shape_.value_dim; }

  // Up to a million, where a careless sine has no digits left.
  std::vector<int32_t> random_positions(int64_t count) {
    std::vector<int32_t> positions(count);
    for (int32_t& position : positions)
      position = random_.below(cyclic(std::array{1 << 20, 4096, 40}, random_.below(3)));
    return positions;
  }

  // Finds the input that RopeStore turns into a multiple of `head`, which is then safe to quantize.
  void undo_turn_and_gain(std::span<float> head, int32_t position) const {
    const bool adjacent = spec_.pairing == RopePairing::Adjacent;
    for (size_t pair = 0; pair < frequencies_.size(); ++pair) {
      float& first = head[adjacent ? 2 * pair : pair];
      float& second = head[adjacent ? 2 * pair + 1 : pair + frequencies_.size()];
      const double angle = static_cast<float>(position) * frequencies_[pair];
      const double cosine = std::cos(angle) / spec_.magnitude;
      const double sine = std::sin(angle) / spec_.magnitude;
      std::tie(first, second) = std::pair(first * cosine + second * sine, second * cosine - first * sine);
    }
    std::ranges::transform(head, key_gains_, head.begin(), std::divides{});
  }

  // Queries, keys and values side by side, as a Linear leaves them.
  Value make_fused(const std::vector<int32_t>& positions) {
    const Shape shape{std::ssize(positions), query_width() + key_width() + value_width()};
    if (workload_.is_timed()) return workload_.random_input(DType::F32, shape);
    std::vector<float> fused;
    const auto append = [&](const std::vector<float>& part) { fused.insert(fused.end(), part.begin(), part.end()); };
    for (const int32_t position : positions) {
      append(random_.bell(query_width()));
      for (int head = 0; head < shape_.kv_heads; ++head) {
        std::vector<float> key = storable_values(random_, shape_.key_type, shape_.key_dim, kJitter);
        undo_turn_and_gain(key, position);
        append(key);
      }
      append(storable_values(random_, shape_.value_type, value_width(), kJitter));
    }
    return workload_.input(DType::F32, shape, fused);
  }

  RopeStore make_op(const Value& fused, const std::vector<int32_t>& positions, const std::vector<int32_t>& slots) {
    RopeStore op = shared_;
    op.queries = fused.slice_columns(0, query_width());
    op.keys = fused.slice_columns(query_width(), key_width());
    op.values = fused.slice_columns(query_width() + key_width(), value_width());
    op.positions = workload_.records(positions);
    op.slots = workload_.records(slots);
    return op;
  }

  // Each row sees only the latest few keys, so each key weighs much in some row.
  void read_back(const PagedCache& paged, const Value& queries) {
    Attention op{.queries = queries,
                 .cache = paged.cache(),
                 .batch = paged.batch(workload_, spec_.padding_rows > 0),
                 .scale = 1 / std::sqrt(static_cast<float>(shape_.key_dim)),
                 .window = kEarlierRows + 2};
    workload_.add_checked(op);
    workload_.allow(op.out, [op, rows = spec_.rows](const ReferenceMemory& memory, const Rounding&) {
      const double stored = std::max(unit_roundoff(op.cache.keys.dtype), unit_roundoff(op.cache.values.dtype));
      return attention_tolerances(op, memory, rows, 3 * stored);
    });
  }

  Workload& workload_;
  Random& random_;
  const RopeStoreSpec& spec_;
  const HeadShape& shape_;
  std::vector<float> frequencies_;
  std::vector<float> key_gains_;
  RopeStore shared_;  // The operands that every RopeStore of the case has.
};

}  // namespace

Case make_case(const RopeStoreSpec& spec) {
  return {.op = RopeStore::kName,
          .name = fmt::format("{} {}{}{}{}{}{}{} rows={}", name_of(spec.row_kind), spec.shape.str(),
                              flag(spec.pairing == RopePairing::Adjacent, "adjacent"),
                              flag(spec.pairs > 0, fmt::format("pairs={}", spec.pairs)), flag(spec.norm, "norm"),
                              flag(spec.magnitude != 1, "scaled"), flag(spec.gated, "gated"),
                              flag(spec.padding_rows > 0, "padded"), spec.rows),
          .row_kind = spec.row_kind,
          .record = [spec](Workload& workload) { Builder(workload, spec).record(); },
          .quick = int64_t{spec.rows} * spec.shape.heads * spec.shape.key_dim < 1 << 15};
}

void add_rope_store_checks(Cases& cases) {
  const auto add_variants = [&](const HeadShape& shape) {
    for (const RopePairing pairing : {RopePairing::Halves, RopePairing::Adjacent}) {
      const size_t turn = cases.size();
      cases.push_back(make_case(RopeStoreSpec{.row_kind = cyclic(kRowKinds, turn + turn / 2),
                                              .shape = shape,
                                              .rows = cyclic(std::array{1, 5, 66, 2, 17}, turn),
                                              .padding_rows = cyclic(std::array{0, 3, 1}, turn),
                                              .pairs = turn % 7 < 2 ? shape.key_dim / 4 : 0,
                                              .pairing = pairing,
                                              .norm = turn / 4 % 2 == 1,
                                              .magnitude = turn % 5 == 3 ? 1.25F : 1,
                                              .gated = turn % 3 == 2}));
    }
  };
  for (const int dim : {32, 64, 80, 96, 112, 128, 192, 256}) add_variants({3, 1, dim, dim});
  add_variants({2, 2, 192, 128});
  add_variants({2, 1, 576, 512});
  for (size_t i = 0; i < kKvTypes.size(); ++i) {
    add_variants({4, 2, 64, 64, kKvTypes[i], kKvTypes[i]});
    add_variants({2, 2, 128, 128, kKvTypes[i], kKvTypes[i]});
    add_variants({3, 3, 96, 96, kKvTypes[i], cyclic(kKvTypes, i + 4)});
  }
  for (const ReferenceModel& model : kReferenceModels) {
    for (const RowKind row_kind : kRowKinds) {
      cases.push_back(make_case(
          RopeStoreSpec{.row_kind = row_kind, .shape = model.attention, .rows = 130, .norm = model.head_norm}));
    }
  }
  cases.push_back(make_case(RopeStoreSpec{.shape = {1, 1, 32, 32}, .rows = 65536}));
}

void add_rope_store_benchmarks(Cases& cases) {
  for (const ReferenceModel& model : kReferenceModels) {
    for (const auto& [row_kind, rows] : kStepWidths) {
      cases.push_back(make_case(
          RopeStoreSpec{.row_kind = row_kind, .shape = model.attention, .rows = rows, .norm = model.head_norm}));
    }
  }
}

}  // namespace temper
