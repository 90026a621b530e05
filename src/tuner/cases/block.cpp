#include <cmath>
#include <numeric>

#include "ops/gather.h"
#include "ops/linear.h"
#include "tuner/cases/suites.h"

namespace temper {
namespace {

struct BlockSpec {
  RowKind row_kind;
  DType format;
  HeadShape attention;
  int rows;
  int64_t width;
  int64_t hidden;
  int depth = 0;  // Positions in the cache before the rows.
};

// An embedding, one Llama block and an output matrix, over one sequence.
class Block {
 public:
  Block(Workload& workload, const BlockSpec& spec)
      : workload_(workload),
        spec_(spec),
        sequence_{spec.rows, spec.depth + spec.rows},
        paged_(workload, spec.attention, std::span(&sequence_, 1)),
        query_width_(int64_t{spec.attention.heads} * spec.attention.key_dim),
        key_width_(int64_t{spec.attention.kv_heads} * spec.attention.key_dim),
        embedding_(workload.random_input(DType::F32, {spec.rows, spec.width})),
        gain_(workload.constant(workload.random().bell(spec.width))),
        frequencies_(workload.constant(workload.random().bell(spec.attention.key_dim / 2))),
        qkv_{projection(query_width_, spec.width), projection(key_width_, spec.width),
             projection(key_width_, spec.width)},
        mix_{projection(spec.width, query_width_)},
        gate_up_{projection(spec.hidden, spec.width), projection(spec.hidden, spec.width)},
        down_{projection(spec.width, spec.hidden)},
        head_{projection(72, spec.width)} {}

  void record() {
    if (spec_.depth > 0) store(workload_.random_input(DType::F32, {spec_.depth, query_width_ + 2 * key_width_}), 0);
    const Value whole = step(0, paged_.batch(workload_, false));
    if (!workload_.wants_twins() || spec_.rows == 1) return;
    const int last = spec_.rows - 1;
    workload_.expect_twin(
        {whole, last * whole.columns(), step(last, paged_.batch_of_one(workload_, 0, spec_.depth + last))});
  }

 private:
  Projection projection(int64_t outputs, int64_t inputs) {
    return {.weight = workload_.random_weight(spec_.format, {outputs, inputs})};
  }

  Value normed(const Value& x) { return workload_.add(Norm{.x = x, .gain = gain_}); }

  Value store(const Value& qkv, int first_position) {
    std::vector<int32_t> positions(qkv.rows());
    std::iota(positions.begin(), positions.end(), first_position);
    const std::vector<int32_t> slots = paged_.all_slots();
    const auto first_slot = slots.begin() + first_position;
    return workload_.add(RopeStore{.queries = qkv.slice_columns(0, query_width_),
                                   .keys = qkv.slice_columns(query_width_, key_width_),
                                   .values = qkv.slice_columns(query_width_ + key_width_, key_width_),
                                   .rope = {.frequencies = frequencies_},
                                   .positions = workload_.records(positions),
                                   .slots = workload_.records(std::vector(first_slot, first_slot + qkv.rows())),
                                   .cache = paged_.cache()});
  }

  // Runs the rows from `first` on.
  Value step(int first, const RaggedBatch& batch) {
    std::vector<int32_t> indices(spec_.rows - first);
    std::iota(indices.begin(), indices.end(), first);
    Value x = workload_.add(Gather{.table = embedding_, .indices = workload_.records(indices)});
    const Value queries = store(workload_.add(Linear{.x = normed(x), .projections = qkv_}), spec_.depth + first);
    const float scale = 1 / std::sqrt(static_cast<float>(spec_.attention.key_dim));
    const Value mixed =
        workload_.add(Attention{.queries = queries, .cache = paged_.cache(), .batch = batch, .scale = scale});
    x = workload_.add(Linear{.x = mixed, .projections = mix_, .residual = x});
    const Value hidden = workload_.add(Linear{.x = normed(x), .projections = gate_up_, .gated = true});
    x = workload_.add(Linear{.x = hidden, .projections = down_, .residual = x});
    Linear logits{.x = normed(x), .projections = head_};
    workload_.add_checked(logits);
    workload_.allow(logits.out, tolerance_of(logits.out));
    return logits.out;
  }

  // About sixteen roundings lie on the way, five of them of activations whose largest is some six times their norm.
  Tolerance tolerance_of(const Value& out) const {
    return [out, format = spec_.format](const ReferenceMemory& memory, const Rounding& rounding) {
      const double noise =
          std::hypot(4 * unit_roundoff(DType::F16), std::sqrt(5) * 6 * rounding.activation_noise(format));
      return std::vector(out.shape.elements(), kNoiseDeviations * noise * root_mean_square(memory.all(out)));
    };
  }

  Workload& workload_;
  const BlockSpec& spec_;
  SequenceShape sequence_;
  PagedCache paged_;
  int64_t query_width_;
  int64_t key_width_;
  Value embedding_;
  Value gain_;
  Value frequencies_;
  std::vector<Projection> qkv_;
  std::vector<Projection> mix_;
  std::vector<Projection> gate_up_;
  std::vector<Projection> down_;
  std::vector<Projection> head_;
};

}  // namespace

void add_block_checks(Cases& cases, std::string_view op) {
  using enum RowKind;
  for (const BlockSpec& spec : {BlockSpec{Decode, DType::F16, {2, 1, 64, 64}, 3, 96, 160},
                                BlockSpec{Prompt, DType::F16, {2, 1, 64, 64}, 21, 96, 160},
                                BlockSpec{Decode, DType::Q8_0, {9, 3, 64, 64}, 1, 576, 1536},
                                BlockSpec{Decode, DType::F16, {10, 1, 96, 96}, 2, 128, 192},
                                BlockSpec{Decode, DType::Q4_K, {2, 1, 128, 128}, 4, 256, 256},
                                BlockSpec{Decode, DType::Q5_1, {2, 1, 128, 128}, 2, 256, 256},
                                BlockSpec{Decode, DType::Q4_0, {2, 1, 128, 128}, 2, 4096, 256},
                                BlockSpec{Decode, DType::Q4_0, {2, 1, 128, 128}, 2, 4128, 256},
                                BlockSpec{Decode, DType::F16, {8, 2, 128, 128}, 3, 320, 256, 511},
                                BlockSpec{Decode, DType::F16, {4, 2, 64, 64}, 2, 320, 256, 3000},
                                BlockSpec{Decode, DType::Q4_K, {8, 2, 128, 128}, 19, 1024, 1536},
                                BlockSpec{Prompt, DType::Q6_K, {4, 2, 128, 128}, 140, 512, 768},
                                BlockSpec{Prompt, DType::F16, {4, 2, 128, 128}, 140, 512, 768}}) {
    cases.push_back(
        {.op = op,
         .name = fmt::format("{} block {} rows={} width={}{}", name_of(spec.row_kind), name_of(spec.format), spec.rows,
                             spec.width, flag(spec.depth > 0, fmt::format("depth={}", spec.depth))),
         .row_kind = spec.row_kind,
         .record = [spec](Workload& workload) { Block(workload, spec).record(); },
         .quick = spec.width <= 256});
  }
}

}  // namespace temper
