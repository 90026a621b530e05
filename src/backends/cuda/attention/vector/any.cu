#include "backends/cuda/attention/vector_kernel.cuh"

namespace temper::cuda {

template Kernel<VectorParams> vector_attention_kernel<kAnyCacheType>(HeadSizes, int);

}  // namespace temper::cuda
