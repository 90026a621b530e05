#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> stream_kernel<NarrowStream<true, false>>();

}  // namespace temper::cuda
