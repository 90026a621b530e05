#pragma once

#include <string_view>
#include <vector>

#include "ops/axis_map.h"
#include "ops/op.h"

namespace temper {

enum class ReduceKind { Sum, Mean, Min, Max, ArgMin, ArgMax };

std::string_view name_of(ReduceKind kind);

// Result i combines the elements at kept.offset(i) + reduced.offset(j), for every j.
struct ReduceLayout {
  AxisMap kept;
  AxisMap reduced;

  // Whether neighbours in memory go into one result, or else into neighbouring results.
  bool is_contiguous() const { return kept.strides[0] != 1; }
};

// Reduces some axes away, accumulating in f32. ArgMin and ArgMax give a row-major index over the reduced axes, the
// lowest on a tie. As in NumPy, NaN is both the least and the greatest value.
struct Reduce {
  TEMPER_OPERATOR("reduce");

  Value x;                // F32, F16 or BF16, of any rank.
  std::vector<int> axes;  // In any order. A negative one counts from the innermost.
  ReduceKind kind = ReduceKind::Sum;
  Value out;  // The type of x, or I32 for an index. The shape of x without `axes`.

  bool gives_index() const { return kind == ReduceKind::ArgMin || kind == ReduceKind::ArgMax; }
  ReduceLayout layout() const;
  DType out_dtype() const { return gives_index() ? DType::I32 : x.dtype; }
  Shape out_shape() const;
};

}  // namespace temper
