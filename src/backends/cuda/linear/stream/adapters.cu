#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> narrow_stream_kernel<true, false>(StreamScope);

}  // namespace temper::cuda
