#include "backends/cuda/linear/formats/instantiate.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(Q4_K, common_format)
TEMPER_INSTANTIATE(Q6_K, common_format)

}  // namespace temper::cuda
