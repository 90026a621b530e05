#include "ops/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/reference_memory.h"

namespace temper {
namespace {

std::array<bool, Shape::kMaxRank> reduced_axes(const Reduce& op) {
  const int rank = op.x.shape.rank();
  std::array<bool, Shape::kMaxRank> reduced{};
  for (const int axis : op.axes) {
    require(axis >= -rank && axis < rank, "reduce: x of shape {} has no axis {}", op.x.shape.str(), axis);
    require(!std::exchange(reduced[(axis + rank) % rank], true), "reduce: axis {} is listed twice", axis);
  }
  return reduced;
}

double combine(const Reduce& op, const std::vector<double>& elements) {
  if (op.kind == ReduceKind::Sum || op.kind == ReduceKind::Mean) {
    return std::accumulate(elements.begin(), elements.end(), 0.0) / (op.kind == ReduceKind::Mean ? elements.size() : 1);
  }
  auto best = std::ranges::find_if(elements, [](double element) { return std::isnan(element); });
  if (best == elements.end()) {
    const bool least = op.kind == ReduceKind::Min || op.kind == ReduceKind::ArgMin;
    best = least ? std::ranges::min_element(elements) : std::ranges::max_element(elements);
  }
  return op.gives_index() ? static_cast<double>(best - elements.begin()) : *best;
}

}  // namespace

std::string_view name_of(ReduceKind kind) {
  constexpr std::array kNames = {"sum", "mean", "min", "max", "argmin", "argmax"};
  return kNames.at(static_cast<size_t>(kind));
}

ReduceLayout Reduce::layout() const {
  const auto reduced = reduced_axes(*this);
  ReduceLayout layout;
  int64_t stride = 1;
  for (int axis = x.shape.rank() - 1; axis >= 0; --axis) {
    (reduced[axis] ? layout.reduced : layout.kept).push(x.shape[axis], stride);
    stride *= x.shape[axis];
  }
  return layout;
}

Shape Reduce::out_shape() const {
  const auto reduced = reduced_axes(*this);
  std::vector<int64_t> extents;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (!reduced[axis]) extents.push_back(x.shape[axis]);
  }
  return Shape(extents);
}

void Reduce::validate() const {
  Expect(kName, "x", x).dtype({DType::F32, DType::F16, DType::BF16}).contiguous();
  require(x.shape.elements() > 0, "reduce: x has shape {}; it must not be empty", x.shape.str());
  const int64_t length = layout().reduced.count();
  require(!gives_index() || length <= std::numeric_limits<int32_t>::max(),
          "reduce: an index into {} elements does not fit in I32", length);
  Expect(kName, "out", out).dtype({out_dtype()}).shape(out_shape()).contiguous();
}

Operands Reduce::operands() const { return {.reads = {x}, .writes = {out}}; }

Cost Reduce::cost() const {
  return {.bytes = static_cast<double>(x.bytes() + out.bytes()), .flops = static_cast<double>(x.shape.elements())};
}

Problem Reduce::problem() const {
  const ReduceLayout axis_maps = layout();
  return {.traits = fmt::format("{} {} {}{}", name_of(x.dtype), name_of(kind),
                                axis_maps.is_contiguous() ? "contiguous" : "strided",
                                x.columns() % 8 != 0 ? " unaligned" : ""),
          .sizes = {{"results", axis_maps.kept.count()}, {"length", axis_maps.reduced.count()}}};
}

// Sorts the elements by their coordinates, not by layout(), so that a fault there cannot hide.
void Reduce::reference(ReferenceMemory& memory) const {
  const auto reduced = reduced_axes(*this);
  const int rank = x.shape.rank();
  std::vector<std::vector<double>> groups(out.shape.elements());
  std::array<int64_t, Shape::kMaxRank> at{};
  const std::span<const int64_t> extents = x.shape.extents();
  for (const double element : memory.all(x)) {
    int64_t result = 0;
    for (int axis = 0; axis < rank; ++axis) result = reduced[axis] ? result : result * extents[axis] + at[axis];
    groups[result].push_back(element);
    for (int axis = rank - 1; axis >= 0 && ++at[axis] == extents[axis]; --axis) at[axis] = 0;
  }
  std::vector<double> results;
  results.reserve(groups.size());
  for (const std::vector<double>& group : groups) results.push_back(combine(*this, group));
  memory.set_row(out.reshaped({out.shape.elements()}), 0, results);
}

}  // namespace temper
