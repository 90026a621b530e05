#include "backends/cuda/linear/formats/instantiate.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(Q2_K, common_format)
TEMPER_INSTANTIATE(Q3_K, common_format)
TEMPER_INSTANTIATE(Q5_K, common_format)

}  // namespace temper::cuda
