#pragma once

#include "backends/cuda/device/crew.cuh"
#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/post.cuh"
#include "backends/cuda/rows/gate_params.h"

namespace temper::cuda {

// The block's first kGateThreads threads gate one row, and take every kGateThreads-th pair of it. In decode it is all
// latency, so the weights are asked for before wait() is called. The block must meet between two calls.
// With kAwaits, the operands are held as f16, in whole pairs.
template <bool kAwaits, class Wait>
TEMPER_DEVICE_INLINE void gate_row(const GateParams& p, int row, Wait wait) {
  constexpr int kInFlight = 4;
  constexpr int kStride = 2 * kGateThreads;
  const auto load_pairs = [&]<int kCount>(float2(&pairs)[kCount], const Activations& from, Patience patience, int first,
                                          int width) {
    if constexpr (kAwaits) {
      uint32_t bits[kCount] = {};
      await<half>(
          bits, patience, [&](int i) { return element<half>(from, row, first) + i * kStride; },
          [&](int i) { return first + i * kStride < width; });
#pragma unroll
      for (int i = 0; i < kCount; ++i) pairs[i] = __half22float2(as_halves(bits[i]));
    } else {
      const auto at = [&](int column) { return column < width ? load(from, row, column) : 0; };
#pragma unroll
      for (int i = 0; i < kCount; ++i) pairs[i] = {at(first + i * kStride), at(first + i * kStride + 1)};
    }
  };

  const int own_column = 2 * threadIdx.x;
  float sum = 0;
#pragma unroll 1
  for (int first = own_column; first - own_column < p.inputs; first += kInFlight * kStride) {
    const auto weight = [&](int column) { return column < p.inputs ? p.weight[column] : 0; };
    float2 weights[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) weights[i] = {weight(first + i * kStride), weight(first + i * kStride + 1)};
    if (first == own_column) wait();
    float2 inputs[kInFlight];
    load_pairs(inputs, p.input, p.input_patience, first, p.inputs);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum = fmaf(weights[i].y, inputs[i].y, fmaf(weights[i].x, inputs[i].x, sum));
  }
  __shared__ float warp_sums[kWarpLanes];
  const float share = sigmoid(Crew<1>{kGateThreads}.sum(sum, warp_sums));

#pragma unroll 1
  for (int column = own_column; column < p.width; column += kStride) {
    float2 pair[1];
    load_pairs(pair, p.x, p.x_patience, column, p.width);
    post(p.out, row, column, pair[0].x * share);
    if (column + 1 < p.width) post(p.out, row, column + 1, pair[0].y * share);
  }
}

}  // namespace temper::cuda
