#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> narrow_stream_kernel<false, false>(StreamScope);

}  // namespace temper::cuda
