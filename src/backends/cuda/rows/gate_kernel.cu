// A block has a row. In decode it is all latency, so a thread asks for everything that it can before it waits for any.

#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/reduce.cuh"
#include "backends/cuda/rows/gate_params.h"

namespace temper::cuda {
namespace {

constexpr int kInFlight = 8;

template <class Input>
__global__ void __launch_bounds__(kGateThreads) gate(const GateParams p) {
  let_next_kernel_start();
  const int row = blockIdx.x;
  float sum = 0;
  for (int first = 0; first < p.inputs; first += kInFlight * kGateThreads) {
    const auto column = [&](int i) { return first + i * kGateThreads + static_cast<int>(threadIdx.x); };
    float weights[kInFlight];
    Input inputs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) weights[i] = column(i) < p.inputs ? p.weight[column(i)] : 0;
    wait_for_inputs();
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      inputs[i] = column(i) < p.inputs ? *element<Input>(p.input, row, column(i)) : Input{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum = fmaf(weights[i], inputs[i], sum);
  }
  const int column = 2 * threadIdx.x;
  const auto pair_at = [&](int at) {
    return float2{at < p.width ? load(p.x, row, at) : 0, at + 1 < p.width ? load(p.x, row, at + 1) : 0};
  };
  float2 pair = pair_at(column);
  const float share = 1 / (1 + expf(-block_reduce(sum, 0.0F, Sum{})));
  for (int at = column; at < p.width; at += 2 * kGateThreads, pair = pair_at(at)) {
    store(p.out, row, at, pair.x * share);
    if (at + 1 < p.width) store(p.out, row, at + 1, pair.y * share);
  }
}

}  // namespace

Kernel<GateParams> gate_kernel(bool half_input) { return half_input ? gate<half> : gate<float>; }

}  // namespace temper::cuda
