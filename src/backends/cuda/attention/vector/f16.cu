#include "backends/cuda/attention/vector_kernel.cuh"

namespace temper::cuda {

template Kernel<VectorParams> vector_attention_kernel<DType::F16>(HeadSizes, int);

}  // namespace temper::cuda
