#include "tuner/grid.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "ops/buckets.h"
#include "ops/experts.h"
#include "ops/latent.h"
#include "ops/linear.h"
#include "tuner/cases/attention.h"
#include "tuner/cases/experts.h"
#include "tuner/cases/hybrid.h"
#include "tuner/cases/latent.h"
#include "tuner/title_filter.h"

namespace temper::tune {
namespace {

using enum DType;
using Sizes = std::vector<int>;
using Walks = std::vector<Walk>;

constexpr int kMaxCachedPositions = 1 << 17;
constexpr int64_t kVocabularyOutputs = 1 << 15;  // A product this wide gives logits, which few prompt rows need.

std::string without_word(std::string title, std::string_view key) {
  const size_t at = title.find(fmt::format(" {}=", key));
  return at == std::string::npos ? title : title.erase(at, title.find(' ', at + 1) - at);
}

// `make` gives the specification for a size. The title is that of the cases, less the word that holds `varying`.
template <class Make>
Walk& add_walk(Walks& walks, std::string_view axis, const Sizes& sizes, const Make& make,
               std::string_view varying = {}) {
  Walk walk{.axis = std::string(axis)};
  for (const int size : sizes) walk.stops.push_back({size, make_case(make(size))});
  walk.title = without_word(walk.stops.front().source.title(), varying.empty() ? axis : varying);
  return walks.emplace_back(std::move(walk));
}

template <class Spec>
void add_rows_walk(Walks& walks, Spec spec, RowKind row_kind, const Sizes& rows) {
  spec.row_kind = row_kind;
  add_walk(walks, "rows", rows, [&](int count) {
    spec.rows = count;
    return spec;
  });
}

void add_depth_walk(Walks& walks, AttentionSpec spec, int sequences, int rows, Sizes depths) {
  std::erase_if(depths, [&](int depth) { return depth < rows || depth * sequences > kMaxCachedPositions; });
  const auto at_depth = [&](int depth) {
    spec.sequences.assign(sequences, {rows, depth});
    return BoundedAttentionSpec{spec, static_cast<int>(kv_length_bound(depth))};
  };
  add_walk(walks, "depth", depths, at_depth, "batch").title += fmt::format(" sequences={} rows={}", sequences, rows);
}

// The operators of one or more models, without their widths. Each is walked at all of its widths before the next, since
// weights are slow to make.
class Shapes {
 public:
  explicit Shapes(bool quick) : quick_(quick) {}

  Walks walks() && {
    std::ranges::move(products_, std::back_inserter(attention_));
    return std::move(attention_);
  }

  template <class Spec>
  void add_product(const Spec& spec, bool for_prompts = true) {
    add_rows_walk(products_, spec, RowKind::Decode, quick_ ? Sizes{1, 4} : Sizes{1, 2, 4, 8, 16, 32, 64});
    if (!for_prompts) return;
    add_rows_walk(products_, spec, RowKind::Prompt, quick_ ? Sizes{32} : Sizes{16, 32, 64, 128, 256, 512, 1024});
  }

  void add(const LinearSpec& spec) { add_product(spec, spec.matrices.front().outputs < kVocabularyOutputs); }

  void add(AttentionSpec spec) {
    spec.row_kind = RowKind::Decode;
    // Two depths under each bound, since one kernel must serve both.
    const Sizes depths = {64, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536};
    add_depth_walk(attention_, spec, 1, 1, quick_ ? Sizes{256} : depths);
    if (!quick_) {
      for (const int drafted : {4, 8})
        add_depth_walk(attention_, spec, 1, drafted, {256, 1024, 2048, 4096, 8192, 16384, 32768, 65536});
      for (const int sequences : {8, 32}) add_depth_walk(attention_, spec, sequences, 1, {256, 1024, 2048, 4096});
    }
    spec.row_kind = RowKind::Prompt;
    for (const int count : quick_ ? Sizes{32} : Sizes{64, 512}) {
      add_depth_walk(attention_, spec, 1, count, quick_ ? Sizes{256} : Sizes{64, 256, 512, 1024, 2048, 4096});
    }
  }

  void add_delta_net(const DeltaShape& shape) {
    const auto add_step = [&](RowKind row_kind, const Sizes& rows) {
      add_walk(products_, "rows", rows, [&](int count) { return DeltaNetSpec{row_kind, shape, {count}}; });
    };
    add_step(RowKind::Decode, quick_ ? Sizes{1} : Sizes{1, 4, kLogRows});
    add_step(RowKind::Prompt, quick_ ? Sizes{32} : Sizes{32, 128, 512, 1024});
  }

  void add(const Op& op) {
    if (op.is<Linear>()) {
      const auto& linear = op.as<Linear>();
      LinearSpec spec{.inputs = linear.x.columns(), .gated = linear.gated, .residual = bool(linear.residual)};
      for (const Projection& one : linear.projections) {
        spec.matrices.push_back({one.weight.dtype, one.weight.rows(), one.rank()});
        spec.bias |= bool(one.bias);
      }
      add(spec);
    } else if (op.is<Attention>()) {
      const auto& attention = op.as<Attention>();
      const KvCache& cache = attention.cache;
      add(AttentionSpec{.shape = {attention.heads(), cache.kv_heads(), cache.key_dim(), cache.value_dim(),
                                  cache.keys.dtype, cache.values.dtype, cache.is_latent()},
                        .window = attention.window,
                        .softcap = attention.softcap});
    } else if (op.is<ExpertsUp>()) {
      const auto& experts = op.as<ExpertsUp>();
      ExpertsSpec spec = spec_of(ExpertsSpec::Product::Up, experts.up, experts.picks);
      if (experts.gate.dtype() != spec.format) spec.gate_format = experts.gate.dtype();
      add_product(spec);
    } else if (op.is<ExpertsDown>()) {
      add_product(spec_of(ExpertsSpec::Product::Down, op.as<ExpertsDown>().down, op.as<ExpertsDown>().picks));
    } else if (op.is<DeltaNet>()) {
      add_delta_net(op.as<DeltaNet>().shape);
    } else if (op.is<HeadLinear>()) {
      const auto& linear = op.as<HeadLinear>();
      add_product(HeadLinearSpec{.format = linear.weight.dtype,
                                 .heads = linear.heads(),
                                 .outputs = linear.outputs(),
                                 .inputs = linear.inputs(),
                                 .kept = linear.kept()});
    }
  }

  // A mix keeps some layers' values and down projections in a finer format, and others' not.
  void add(const ReferenceModel& model, std::initializer_list<DType> cache_types) {
    const int64_t queries = int64_t{model.attention.heads} * model.attention.key_dim;
    const int64_t keys = int64_t{model.attention.kv_heads} * model.attention.key_dim;
    const DType format = model.format;
    add({.matrices = {{format, model.hidden}, {format, model.hidden}}, .inputs = model.width, .gated = true});
    for (const DType finer : {format, model.sensitive_format}) {
      add({.matrices = {{finer, model.width}}, .inputs = model.hidden, .residual = true});
      add({.matrices = {{format, queries}, {format, keys}, {finer, keys}}, .inputs = model.width});
    }
    add({.matrices = {{format, model.width}}, .inputs = queries, .residual = true});
    add({.matrices = {{model.sensitive_format, model.vocabulary}}, .inputs = model.width});
    add_caches(model.attention, cache_types);
  }

  void add_caches(HeadShape shape, std::initializer_list<DType> types) {
    for (const DType type : types) {
      shape.key_type = shape.value_type = type;
      add(AttentionSpec{.shape = shape});
    }
  }

 private:
  static ExpertsSpec spec_of(ExpertsSpec::Product product, const ExpertMatrices& matrices, const Value& picks) {
    return {.product = product,
            .format = matrices.dtype(),
            .used = static_cast<int>(picks.columns()),
            .experts = static_cast<int>(matrices.count()),
            .outputs = matrices.outputs(),
            .inputs = matrices.inputs()};
  }

  bool quick_;
  Walks attention_;
  Walks products_;
};

void add_softmax_walk(Walks& walks, DType dtype, int64_t rows, const Sizes& widths) {
  add_walk(walks, "width", widths, [&](int width) { return SoftmaxSpec{dtype, rows, width}; });
}

ReduceSpec reduce_spec(ReduceKind kind, DType dtype, int64_t results, int64_t length, bool contiguous) {
  return {kind, dtype, contiguous ? Shape{results, length} : Shape{length, results}, {contiguous ? 1 : 0}};
}

void add_reduce_walk(Walks& walks, ReduceKind kind, int64_t results, bool contiguous, const Sizes& lengths) {
  const auto of_length = [&](int length) { return reduce_spec(kind, F32, results, length, contiguous); };
  add_walk(walks, "length", lengths, of_length, "shape").title += fmt::format(" results={}", results);
}

void add_matmul_walk(Walks& walks, DType dtype, int64_t m, int64_t n, const Sizes& inner) {
  add_walk(walks, "k", inner, [&](int k) { return MatmulSpec{dtype, dtype, dtype, m, n, k}; });
}

// From one long row to many short ones, with at most 2^27 elements.
void add_tensor_walks(Walks& walks) {
  for (const int64_t rows : {1, 32, 512, 2048, 16384, 65536, 1 << 20}) {
    Sizes lengths = {64, 1024, 4096, 32768, 151936};
    std::erase_if(lengths, [&](int length) { return rows * length < 1 << 15 || rows * length > 1 << 27; });
    for (const DType dtype : {F32, BF16}) add_softmax_walk(walks, dtype, rows, lengths);
    for (const ReduceKind kind : {ReduceKind::Sum, ReduceKind::ArgMax})
      add_reduce_walk(walks, kind, rows, true, lengths);
  }
  for (const ReduceKind kind : {ReduceKind::Sum, ReduceKind::ArgMax}) {
    for (const int64_t results : {64, 4096}) add_reduce_walk(walks, kind, results, false, {1024, 16384});
  }
  add_matmul_walk(walks, F16, 512, 2048, {16, 31, 32, 63, 64, 96, 127, 128, 512});
  add_matmul_walk(walks, F16, 1024, 4096, {63, 64, 79, 127, 128});
  for (const int64_t m : {1, 8, 32, 512}) add_matmul_walk(walks, BF16, m, 14336, {1024, 4096});
}

// Drops repeats too: most layers of a model are alike.
Walks filtered(Walks walks, const CaseFilter& filter) {
  std::set<std::string> seen;
  for (Walk& walk : walks) {
    std::erase_if(walk.stops, [&](const Walk::Stop& stop) {
      const std::string title = fmt::format("{} {}={}", walk.title, walk.axis, stop.size);
      return (!filter.op.empty() && filter.op != stop.source.op) || !matches_filter(title, filter.text) ||
             !seen.insert(title).second;
    });
  }
  std::erase_if(walks, [](const Walk& walk) { return walk.stops.empty(); });
  require(!walks.empty(), "no problem matches the operator '{}' and the filter '{}'", filter.op, filter.text);
  return walks;
}

}  // namespace

Walks sweep_walks(const CaseFilter& filter) {
  Walks walks;
  const auto add_shapes = [&](const auto& fill) {
    Shapes shapes(filter.quick);
    fill(shapes);
    std::ranges::move(std::move(shapes).walks(), std::back_inserter(walks));
  };
  if (filter.quick) {
    add_shapes([](Shapes& shapes) {
      shapes.add({.matrices = {{Q4_K, 64}}, .inputs = 256});
      shapes.add_caches({2, 1, 64, 64}, {F16});
    });
    add_softmax_walk(walks, F32, 8, {256, 1024});
    return filtered(std::move(walks), filter);
  }
  add_shapes([](Shapes& shapes) {
    for (const ReferenceModel& model : kReferenceModels) shapes.add(model, {F16, Q4_0});
  });
  add_tensor_walks(walks);
  add_shapes([](Shapes& shapes) {
    using enum ExpertsSpec::Product;
    shapes.add_caches({32, 4, 128, 128}, {F16});  // Qwen3-30B-A3B
    shapes.add_product(
        ExpertsSpec{.product = Up, .format = Q4_K, .used = 8, .experts = 128, .outputs = 768, .inputs = 2048});
    for (const DType format : {Q4_K, Q6_K}) {
      shapes.add_product(
          ExpertsSpec{.product = Down, .format = format, .used = 8, .experts = 128, .outputs = 2048, .inputs = 768});
    }
    shapes.add_caches(latent_shape(16), {F16});  // DeepSeek-V2-Lite
    shapes.add_product(HeadLinearSpec{.format = Q5_0, .heads = 16, .outputs = 512, .inputs = 128, .kept = 64});
    shapes.add_product(HeadLinearSpec{.format = Q4_K, .heads = 16, .outputs = 128, .inputs = 512});
    shapes.add_caches({24, 4, 256, 256}, {F16});  // Qwen3.6-27B
    for (const DeltaShape& shape : kDeltaShapes) shapes.add_delta_net(shape);
  });
  add_shapes([](Shapes& shapes) {
    shapes.add({2048, 8192, 128256, {32, 8, 64, 64}, false, Q4_K, Q6_K}, {F16});      // Llama-3.2-1B
    shapes.add({1024, 3072, 151936, {16, 8, 128, 128}, true, Q8_0, Q8_0}, {Q8_0});    // Qwen3-0.6B
    shapes.add({4096, 14336, 128256, {32, 8, 128, 128}, false, Q8_0, Q8_0}, {Q8_0});  // Llama-3.1-8B
    shapes.add({4096, 14336, 128256, {32, 8, 128, 128}, false, F16, F16}, {});
  });
  return filtered(std::move(walks), filter);
}

Walks model_walks(std::span<const Op> ops, const CaseFilter& filter) {
  Shapes shapes(filter.quick);
  for (const Op& op : ops) shapes.add(op);
  return filtered(std::move(shapes).walks(), filter);
}

// Sizes lie on both sides of the powers of two, where kernels change.
Walks cliff_walks(const CaseFilter& filter) {
  const bool quick = filter.quick;
  const auto sizes = [&](Sizes few, const Sizes& more) {
    if (!quick) few.insert(few.end(), more.begin(), more.end());
    std::ranges::sort(few);
    return few;
  };
  const int64_t width = quick ? 1024 : 4096;
  Walks walks;
  for (const DType format : quick ? std::vector{Q4_K} : std::vector{Q4_K, Q8_0, F16}) {
    const LinearSpec square{.matrices = {{format, width}}, .inputs = width};
    add_rows_walk(walks, square, RowKind::Decode, sizes({1, 2, 3, 4, 8, 9, 16, 17, 32}, {5, 7, 15, 24, 31, 33, 64}));
    add_rows_walk(walks, square, RowKind::Prompt, sizes({8, 16, 33, 64, 128}, {1, 17, 32, 65, 129, 256, 257, 512}));
  }
  for (const auto& [row_kind, rows] : {std::pair(RowKind::Decode, 1), std::pair(RowKind::Prompt, 128)}) {
    LinearSpec spec{.row_kind = row_kind, .matrices = {{F16, width}}, .rows = rows};
    add_walk(walks, "inputs", sizes({32, 64, 96, 128, 256, 576, 1024}, {192, 512, 1056, 2048, 4096}), [&](int inputs) {
      spec.inputs = inputs;
      return spec;
    });
    spec.inputs = width;
    spec.matrices = {{Q4_K, width}};
    add_walk(walks, "rank", sizes({8, 16, 32, 64}, {1, 4, 24, 48, 128}), [&](int rank) {
      spec.matrices.front().rank = rank;
      return spec;
    });
  }
  for (const DType type : quick ? std::vector{F16} : std::vector{F16, Q8_0, Q4_0}) {
    for (const int rows : {1, 8}) {
      add_depth_walk(walks, {.row_kind = RowKind::Decode, .shape = {32, 8, 128, 128, type, type}}, 1, rows,
                     sizes({64, 256, 1024, 1025, 2048}, {65, 512, 4096, 4097, 8192, 16384, 16385, 32768}));
    }
  }
  const Sizes lengths = sizes({32, 100, 128, 1000, 1024, 1025, 4096}, {33, 256, 2048, 4097, 8192, 32768, 32769, 65536});
  add_softmax_walk(walks, F32, 256, lengths);
  add_reduce_walk(walks, ReduceKind::Sum, 256, true, lengths);
  add_reduce_walk(walks, ReduceKind::Sum, 256, false, lengths);
  add_matmul_walk(walks, F16, width / 4, width, sizes({16, 32, 64, 128}, {8, 33, 48, 65, 127, 256, 257, 512}));
  return filtered(std::move(walks), filter);
}

}  // namespace temper::tune
