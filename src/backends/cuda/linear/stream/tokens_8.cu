#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> stream_kernel<NarrowStream<false, false>>();

}  // namespace temper::cuda
