// A warp owns 16 outputs of one head. It reads their weights into registers while the kernel before it runs, and then
// takes the rows eight at a time, as the tensor cores' columns, so that a row is summed alike at any width.
//
// A sum does not care which input is which, nor a fragment which output: a lane takes eight neighbouring inputs of two
// neighbouring outputs, and so both operands are read as they lie, 16 bytes at a time.

#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/latent/params.h"

namespace temper::cuda {
namespace {

template <int kSteps>
__global__ void __launch_bounds__(kHeadLinearWarps* kWarpLanes)
    head_linear(const __grid_constant__ HeadLinearParams p) {
  let_next_kernel_start();
  const int out_size = p.outputs + p.kept;
  const int column = (blockIdx.y * kHeadLinearWarps + warp_index()) * kHeadLinearTile + 2 * quad_index();
  const int head = column / out_size;
  const int output = column % out_size;
  if (head >= p.heads) return;
  const int x_start = head * (p.inputs + p.kept);
  const int64_t first_row = int64_t{blockIdx.x} * p.block_rows;
  const int64_t end_row = min(first_row + p.block_rows, p.rows);

  if (output >= p.outputs) {
    wait_for_inputs();
#pragma unroll 4
    for (int64_t row = first_row + quad_lane(); row < end_row; row += 4) {
      const half* kept = element<half>(p.x, row, x_start + p.inputs + output - p.outputs);
      store(p.out, row, column, __half22float2(*reinterpret_cast<const half2*>(kept)));
    }
    return;
  }

  const auto piece = [&](const void* start, int step) {
    return step * kHeadLinearInputStep < p.inputs ? static_cast<const uint4*>(start)[4 * step + quad_lane()] : uint4{};
  };
  const uint16_t* own = p.weights + (int64_t{head} * p.outputs + output) * p.inputs;
  FragmentA weights[kSteps][2];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const uint4 even = piece(own, step);
    const uint4 odd = piece(own + p.inputs, step);
    weights[step][0] = {even.x, odd.x, even.y, odd.y};
    weights[step][1] = {even.z, odd.z, even.w, odd.w};
  }
  wait_for_inputs();

#pragma unroll 1
  for (int64_t first = first_row; first < end_row; first += 8) {
    const half* x = element<half>(p.x, min(first + quad_index(), end_row - 1), x_start);
    uint4 inputs[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) inputs[step] = piece(x, step);
    float sums[2][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      mma(sums[0], weights[step][0], inputs[step].x, inputs[step].y);
      mma(sums[1], weights[step][1], inputs[step].z, inputs[step].w);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int64_t row = first + 2 * quad_lane() + i;
      if (row < end_row) store(p.out, row, column, float2{sums[0][i] + sums[1][i], sums[0][2 + i] + sums[1][2 + i]});
    }
  }
}

}  // namespace

Kernel<HeadLinearParams> head_linear_kernel(int inputs) {
  return inputs <= 4 * kHeadLinearInputStep ? head_linear<4> : head_linear<kHeadLinearMaxInputs / kHeadLinearInputStep>;
}

}  // namespace temper::cuda
