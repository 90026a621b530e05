#pragma once

// Each public operator as a Call: the checks of its arguments, and which of them the kernels can use where they lie.

#include "dispatch/direct.h"
#include "ops/reduce.h"

namespace temper::api {

struct SoftmaxCall {
  const Argument& x;
  const Argument* mask;
  float scale;
  bool log;
};

struct ReduceCall {
  const Argument& x;
  ReduceKind kind;
  std::span<const int32_t> axes;
};

struct MatmulCall {
  const Argument& a;
  const Argument& b;
};

struct QuantizedMatmulCall {
  const Argument& x;
  const Weight& matrix;
};

struct AttentionCall {
  const Argument& q;
  const Argument& k;
  const Argument* v;  // Null for MLA, where k has no axis of heads.
  const Argument* mask;
  float scale;
  bool causal;
};

struct Result {
  const Argument& out;
  bool overlaps_input = false;
};

// The ways to make one call, the best first. A device may have no kernel for any but the last.
using Ways = std::vector<Call>;

// Each throws an Error that names the operator and the argument at fault.
Ways plan_call(DirectDevice& device, const SoftmaxCall& call, const Result& result);
Ways plan_call(DirectDevice& device, const ReduceCall& call, const Result& result);
Ways plan_call(DirectDevice& device, const MatmulCall& call, const Result& result);
Ways plan_call(DirectDevice& device, const QuantizedMatmulCall& call, const Result& result);
Ways plan_call(DirectDevice& device, const AttentionCall& call, const Result& result);

std::array<int64_t, Shape::kMaxRank> row_major_strides(const Shape& shape);

}  // namespace temper::api
