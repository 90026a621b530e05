#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> stream_kernel<WideStream<2>>();

}  // namespace temper::cuda
