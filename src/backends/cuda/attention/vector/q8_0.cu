#include "backends/cuda/attention/vector_kernel.cuh"

namespace temper::cuda {

template Kernel<VectorParams> vector_attention_kernel<DType::Q8_0>(HeadSizes, int);

}  // namespace temper::cuda
