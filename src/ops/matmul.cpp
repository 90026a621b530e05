#include "ops/matmul.h"

#include <algorithm>

#include "ops/reference_memory.h"

namespace temper {
namespace {

constexpr std::initializer_list<DType> kFloats = {DType::F32, DType::F16, DType::BF16};

// Along a negative axis, which a broadcast operand may lack.
int64_t extent(const Value& operand, int axis) { return -axis <= operand.shape.rank() ? operand.shape[axis] : 1; }

AxisMap batch_map(const Value& operand, const Shape& result) {
  AxisMap map;
  int64_t stride = operand.shape[-2] * operand.shape[-1];
  for (int axis = -3; axis >= -result.rank(); --axis) {
    map.push(result[axis], extent(operand, axis) == 1 ? 0 : stride);
    stride *= extent(operand, axis);
  }
  return map;
}

// The operand's first row for a matrix of the result. It does not use layout(), so that a fault there cannot hide.
int64_t first_row(const Value& operand, const Shape& result, int64_t matrix) {
  int64_t row = 0;
  int64_t stride = operand.shape[-2];
  for (int axis = -3; axis >= -result.rank(); --axis) {
    row += matrix % result[axis] % extent(operand, axis) * stride;
    matrix /= result[axis];
    stride *= extent(operand, axis);
  }
  return row;
}

// Matrices of [k, n] as matrices of [n, k].
std::vector<double> by_rows(const std::vector<double>& elements, int64_t n, int64_t k) {
  std::vector<double> turned(elements.size());
  for (int64_t i = 0; i < std::ssize(elements); ++i) turned[i - i % (n * k) + i % n * k + i / n % k] = elements[i];
  return turned;
}

}  // namespace

Shape Matmul::out_shape() const {
  require(a.shape.rank() >= 2 && b.shape.rank() >= 2 && a.columns() == b.columns(),
          "matmul: a has shape {} and b has {}; they must be [..., m, k] and [..., n, k]", a.shape.str(),
          b.shape.str());
  std::vector<int64_t> extents;
  for (int axis = -std::max(a.shape.rank(), b.shape.rank()); axis < -2; ++axis) {
    const int64_t left = extent(a, axis);
    const int64_t right = extent(b, axis);
    require(left == right || left == 1 || right == 1, "matmul: the leading axes of {} and {} do not broadcast",
            a.shape.str(), b.shape.str());
    extents.push_back(std::max(left, right));
  }
  extents.insert(extents.end(), {a.shape[-2], b.shape[-2]});
  return Shape(extents);
}

MatmulLayout Matmul::layout() const {
  const int64_t n = b.shape[-2];
  if (b.rows() == n) return {.m = a.rows(), .n = n, .k = a.columns()};
  return {.batch = out.rows() / a.shape[-2],
          .m = a.shape[-2],
          .n = n,
          .k = a.columns(),
          .a = batch_map(a, out.shape),
          .b = batch_map(b, out.shape)};
}

void Matmul::validate() const {
  Expect(kName, "a", a).dtype(kFloats).contiguous();
  Expect(kName, "b", b).dtype(kFloats).contiguous();
  require(a.shape.elements() > 0 && b.shape.elements() > 0, "matmul: a has shape {} and b has {}; neither may be empty",
          a.shape.str(), b.shape.str());
  Expect(kName, "out", out).dtype(kFloats).shape(out_shape()).contiguous();
}

Operands Matmul::operands() const { return {.reads = {a, b}, .writes = {out}}; }

Cost Matmul::cost() const {
  return {.bytes = static_cast<double>(a.bytes() + b.bytes() + out.bytes()),
          .flops = 2.0 * out.shape.elements() * a.columns()};
}

Problem Matmul::problem() const {
  const MatmulLayout sizes = layout();
  return {.traits =
              fmt::format("{}x{}>{}{}{}", name_of(a.dtype), name_of(b.dtype), name_of(out.dtype),
                          b_by_columns ? " by_columns" : "", sizes.k % 8 != 0 || sizes.n % 8 != 0 ? " unaligned" : ""),
          .sizes = {{"batch", sizes.batch}, {"m", sizes.m}, {"n", sizes.n}, {"k", sizes.k}}};
}

void Matmul::reference(ReferenceMemory& memory) const {
  const std::vector<double> right = b_by_columns ? by_rows(memory.all(b), b.shape[-2], b.columns()) : memory.all(b);
  const int64_t m = a.shape[-2];
  const int64_t k = a.columns();
  std::vector<double> results(out.columns());
  for (int64_t row = 0; row < out.rows(); ++row) {
    const std::vector<double> left = memory.row(a, first_row(a, out.shape, row / m) + row % m);
    const int64_t first = first_row(b, out.shape, row / m);
    for (int64_t column = 0; column < out.columns(); ++column) {
      results[column] = dot(left, std::span(right).subspan((first + column) * k, k));
    }
    memory.set_row(out, row, results);
  }
}

}  // namespace temper
