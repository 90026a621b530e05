#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template Kernel<StreamParams> narrow_stream_kernel<false, true>(StreamScope);

}  // namespace temper::cuda
