#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> stream_kernel<WideStream<4>>();

}  // namespace temper::cuda
