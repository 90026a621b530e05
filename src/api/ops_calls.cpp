#include "api/ops_calls.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/math.h"
#include "ops/attention.h"
#include "ops/latent.h"
#include "ops/linear.h"
#include "ops/matmul.h"
#include "ops/softmax.h"

namespace temper::api {
namespace {

constexpr std::initializer_list<DType> kFloats = {DType::F32, DType::F16, DType::BF16};
// Kernels count rows and positions in 32 bits, with room to round them up.
constexpr int64_t kMaxRows = int64_t{1} << 26;

// For Expect.
Value outline(const Argument& argument) { return {.tensor = 0, .dtype = argument.dtype, .shape = argument.shape}; }

Argument swapped(Argument argument, int first, int second) {
  std::vector<int64_t> extents(argument.shape.extents().begin(), argument.shape.extents().end());
  std::swap(extents[first], extents[second]);
  std::swap(argument.strides[first], argument.strides[second]);
  argument.shape = Shape(extents);
  return argument;
}

bool is_row_major(const Argument& argument) {
  const auto dense = row_major_strides(argument.shape);
  for (int axis = 0; axis < argument.shape.rank(); ++axis) {
    if (argument.shape[axis] > 1 && argument.strides[axis] != dense[axis]) return false;
  }
  return true;
}

bool broadcasts(const Shape& from, const Shape& to) {
  for (int axis = -1; axis >= -from.rank(); --axis) {
    if (from.rank() > to.rank() || (from[axis] != 1 && from[axis] != to[axis])) return false;
  }
  return true;
}

// Axes are matched from the last. Any that `shape` lacks have one element.
Argument broadcast(const Argument& argument, const Shape& shape) {
  Argument wide{.index = argument.index, .dtype = argument.dtype, .shape = shape, .is_aligned = argument.is_aligned};
  for (int axis = -1; axis >= -std::min(argument.shape.rank(), shape.rank()); --axis) {
    if (argument.shape[axis] > 1) wide.strides[shape.rank() + axis] = argument.strides[argument.shape.rank() + axis];
  }
  return wide;
}

Weight integers(std::string name, const Shape& shape, std::span<const int32_t> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  return make_weight(std::move(name), DType::I32, shape, {bytes.begin(), bytes.end()});
}

// Gives an operator row-major operands: the arguments themselves where they are so, and otherwise copies.
class CallBuilder {
 public:
  CallBuilder(DirectDevice& device, std::string_view op) : device_(device), borrows_(device.borrows_for(op)) {}

  // `shape` has as many elements as the argument.
  Value input(const Argument& argument, DType dtype, const Shape& shape) {
    if (const Value loan = lend(argument, dtype, shape)) return loan;
    const Value scratch = call.plan.scratch(dtype, shape);
    call.inputs.push_back(
        {argument, scratch,
         CopyLayout::of(argument.shape.extents(), argument.strides, row_major_strides(argument.shape))});
    return scratch;
  }
  Value input(const Argument& argument) { return input(argument, argument.dtype, argument.shape); }

  Value output(const Result& result, DType dtype, const Shape& shape) {
    const Argument& out = result.out;
    if (const Value loan = result.overlaps_input ? Value{} : lend(out, dtype, shape)) return loan;
    const Value scratch = call.plan.scratch(dtype, shape);
    call.output = {out, scratch, CopyLayout::of(out.shape.extents(), row_major_strides(out.shape), out.strides)};
    return scratch;
  }
  Value output(const Result& result) { return output(result, result.out.dtype, result.out.shape); }

  Call call;

 private:
  Value lend(const Argument& argument, DType dtype, const Shape& shape) {
    if (!borrows_ || !argument.is_aligned || argument.dtype != dtype || !is_row_major(argument)) return {};
    call.loans.push_back({argument.index, device_.placeholder(size_bytes(dtype, shape.elements()))});
    return call.plan.bind(call.loans.back().placeholder, 0, dtype, shape);
  }

  DirectDevice& device_;
  bool borrows_;
};

// The sizes of an attention or MLA call, checked.
struct AttentionSizes {
  AttentionSizes(const AttentionCall& call, const Argument& out) : op(call.v != nullptr ? "attention" : "mla") {
    Expect(op, "q", outline(call.q)).dtype(kFloats).rank(4);
    batch = call.q.shape[0];
    heads = call.q.shape[1];
    queries = call.q.shape[2];
    key_dim = call.q.shape[3];
    call.v != nullptr ? read_heads(call) : read_latents(call, out);
    Expect(op, "out", outline(out)).dtype(kFloats).shape({batch, heads, queries, value_dim});
    require(std::max({batch * queries * heads, batch * keys, heads * key_dim, heads * value_dim}) <= kMaxRows,
            "{}: q has shape {} and there are {} keys; a batch takes at most {} of either", op, call.q.shape.str(),
            keys, kMaxRows);
    require(std::isfinite(call.scale) && (call.scale > 0 || (call.scale == 0 && call.v != nullptr)),
            "{}: scale is {}; it must be positive", op, call.scale);
    require(!call.causal || call.mask == nullptr, "{}: there is a mask, and causal is set; put both in the mask", op);
    require(!call.causal || queries <= keys, "{}: causal needs as many keys as queries, but there are {} and {}", op,
            keys, queries);
  }

  void read_heads(const AttentionCall& call) {
    Expect(op, "k", outline(call.k)).dtype({call.q.dtype}).rank(4);
    Expect(op, "v", outline(*call.v)).dtype({call.q.dtype}).rank(4);
    kv_heads = call.k.shape[1];
    keys = call.k.shape[2];
    value_dim = call.v->shape[3];
    Expect(op, "k", outline(call.k)).shape({batch, kv_heads, keys, key_dim});
    Expect(op, "v", outline(*call.v)).shape({batch, kv_heads, keys, value_dim});
    require(heads % kv_heads == 0, "{}: q has {} heads, which is no multiple of the {} of k", op, heads, kv_heads);
  }

  void read_latents(const AttentionCall& call, const Argument& out) {
    Expect(op, "kv", outline(call.k)).dtype({call.q.dtype}).rank(3);
    keys = call.k.shape[1];
    value_dim = out.shape.columns();
    Expect(op, "kv", outline(call.k)).shape({batch, keys, key_dim});
    require(value_dim < key_dim, "{}: the latent has {} elements; it must be shorter than a key of {}", op, value_dim,
            key_dim);
  }

  int64_t pages() const { return ceil_div(keys, kPageTokens); }  // Of one sequence.

  std::string_view op;
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t kv_heads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
};

// Every sequence has all of its queries and keys, and pages of its own.
RaggedBatch full_batch(Plan& plan, const AttentionSizes& size) {
  std::vector<int32_t> spans;
  for (int64_t sequence = 0; sequence < size.batch; ++sequence) {
    for (const int64_t field : {sequence * size.queries, size.queries, size.keys, sequence * size.pages()}) {
      spans.push_back(static_cast<int32_t>(field));
    }
  }
  std::vector<int32_t> pages(size.batch * size.pages());
  std::iota(pages.begin(), pages.end(), 0);
  return {.sequences = plan.weight(integers("sequences", {size.batch, 4}, spans)),
          .pages = plan.weight(integers("pages", {std::ssize(pages)}, pages)),
          .max_sequence_rows = size.queries,
          .max_kv_length = size.keys};
}

// The kernels are causal unless there is a mask, so to see every key takes one row of zeros that all queries share.
Value attention_mask(CallBuilder& builder, const AttentionCall& call, const AttentionSizes& size) {
  const Shape rows{size.batch * size.queries, size.keys};
  if (call.mask != nullptr) {
    const Shape full{size.batch, 1, size.queries, size.keys};
    Expect(size.op, "mask", outline(*call.mask)).dtype(kFloats);
    require(broadcasts(call.mask->shape, full), "{}: mask has shape {}; it must broadcast to {}, for all heads",
            size.op, call.mask->shape.str(), full.str());
    return builder.input(broadcast(*call.mask, full), DType::F32, rows);
  }
  if (call.causal || size.queries == 1) return {};
  Value zeros = builder.call.plan.weight(make_weight("mask", {size.keys}, std::vector<float>(size.keys)));
  zeros.shape = rows;
  zeros.row_stride = 0;
  return zeros;
}

}  // namespace

std::array<int64_t, Shape::kMaxRank> row_major_strides(const Shape& shape) {
  std::array<int64_t, Shape::kMaxRank> strides{};
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) strides[axis] = std::exchange(stride, stride * shape[axis]);
  return strides;
}

Ways plan_call(DirectDevice& device, const SoftmaxCall& call, const Result& result) {
  CallBuilder builder(device, Softmax::kName);
  Softmax softmax{.x = builder.input(call.x), .scale = call.scale, .log = call.log, .out = builder.output(result)};
  if (call.mask != nullptr) {
    const Shape& given = call.mask->shape;
    require(broadcasts(given, call.x.shape), "softmax: mask has shape {}; it must broadcast to {}", given.str(),
            call.x.shape.str());
    // The kernels repeat a mask along leading axes. Along any others it is copied out.
    int axes = given.rank();
    while (axes > 1 && given[-axes] == 1) --axes;
    const size_t kept = std::min(std::max(axes, 1), call.x.shape.rank());
    softmax.mask = builder.input(broadcast(*call.mask, Shape(call.x.shape.extents().last(kept))));
  }
  builder.call.plan.add(softmax);
  return {builder.call};
}

Ways plan_call(DirectDevice& device, const ReduceCall& call, const Result& result) {
  CallBuilder builder(device, Reduce::kName);
  builder.call.plan.add(Reduce{.x = builder.input(call.x),
                               .axes = {call.axes.begin(), call.axes.end()},
                               .kind = call.kind,
                               .out = builder.output(result)});
  return {builder.call};
}

Ways plan_call(DirectDevice& device, const MatmulCall& call, const Result& result) {
  const Shape& a = call.a.shape;
  const Shape& b = call.b.shape;
  Expect("matmul", "a", outline(call.a)).dtype(kFloats);
  Expect("matmul", "b", outline(call.b)).dtype({call.a.dtype});
  const auto leading_axes_agree = [&] {
    for (int axis = -3; axis >= -std::min(a.rank(), b.rank()); --axis) {
      if (a[axis] != b[axis] && a[axis] != 1 && b[axis] != 1) return false;
    }
    return true;
  };
  require(a.rank() >= 2 && b.rank() >= 2 && a[-1] == b[-2] && leading_axes_agree(),
          "matmul: a has shape {} and b has {}; they must be [..., m, k] and [..., k, n], and broadcast", a.str(),
          b.str());
  const Argument transposed = swapped(call.b, b.rank() - 2, b.rank() - 1);
  const auto way = [&](bool by_columns) {
    CallBuilder builder(device, Matmul::kName);
    builder.call.plan.add(Matmul{.a = builder.input(call.a),
                                 .b = builder.input(by_columns ? call.b : transposed, call.b.dtype, transposed.shape),
                                 .out = builder.output(result),
                                 .b_by_columns = by_columns});
    return builder.call;
  };
  if (call.b.is_aligned && is_row_major(call.b) && !is_row_major(transposed)) return {way(true), way(false)};
  return {way(false)};
}

Ways plan_call(DirectDevice& device, const QuantizedMatmulCall& call, const Result& result) {
  constexpr std::string_view kOp = "quantized_matmul";
  const Shape& x = call.x.shape;
  const Shape& matrix = call.matrix->shape;
  Expect(kOp, "x", outline(call.x)).dtype(kFloats);
  require(x.rank() >= 1 && x.columns() == matrix.columns(),
          "{}: x has shape {}; for a matrix of {} it must be [..., {}]", kOp, x.str(), matrix.str(), matrix.columns());
  require(x.rows() <= kMaxRows, "{}: x has {} rows; the most is {}", kOp, x.rows(), kMaxRows);
  std::vector<int64_t> extents(x.extents().begin(), x.extents().end());
  extents.back() = matrix.rows();
  Expect(kOp, "out", outline(result.out)).dtype(kFloats).shape(Shape(extents));

  CallBuilder builder(device, Linear::kName);
  builder.call.plan.add(Linear{.x = builder.input(call.x, DType::F32, {x.rows(), x.columns()}),
                               .projections = {{.weight = builder.call.plan.weight(call.matrix)}},
                               .out = builder.output(result, DType::F32, {x.rows(), matrix.rows()})});
  return {builder.call};
}

Ways plan_call(DirectDevice& device, const AttentionCall& call, const Result& result) {
  const AttentionSizes size(call, result.out);
  CallBuilder builder(device, Attention::kName);
  Plan& plan = builder.call.plan;
  const auto pages = [&](int64_t head_size) {
    return plan.scratch(device.cache_dtype(call.k.dtype),
                        {size.batch * size.pages(), size.kv_heads, kPageTokens, head_size});
  };
  if (call.v != nullptr) {
    builder.call.paging = {call.k, *call.v, {pages(size.key_dim), pages(size.value_dim)}};
  } else {
    const Argument one_head = swapped(broadcast(call.k, {1, size.batch, size.keys, size.key_dim}), 0, 1);
    builder.call.paging = {one_head, one_head, latent_cache(pages(size.key_dim), static_cast<int>(size.value_dim))};
  }

  // The operator's rows are positions, each with all of its heads.
  const int64_t rows = size.batch * size.queries;
  const Argument out = swapped(result.out, 1, 2);
  plan.add(
      Attention{.queries = builder.input(swapped(call.q, 1, 2), DType::F32, {rows, size.heads * size.key_dim}),
                .cache = builder.call.paging->cache,
                .batch = full_batch(plan, size),
                .scale = call.scale != 0 ? call.scale : 1 / std::sqrt(static_cast<float>(size.key_dim)),
                .mask = attention_mask(builder, call, size),
                .out = builder.output({out, result.overlaps_input}, DType::F32, {rows, size.heads * size.value_dim})});
  return {builder.call};
}

}  // namespace temper::api
