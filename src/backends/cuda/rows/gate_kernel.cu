#include "backends/cuda/rows/gate.cuh"

namespace temper::cuda {
namespace {

// A block owns a row.
__global__ void __launch_bounds__(kGateThreads) gate(const __grid_constant__ GateParams p) {
  let_next_kernel_start();
  gate_row<false>(p, blockIdx.x, wait_for_inputs);
}

}  // namespace

Kernel<GateParams> gate_kernel() { return gate; }

}  // namespace temper::cuda
