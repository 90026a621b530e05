#include "backends/cuda/linear/formats/instantiate.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(Q4_0, common_format)
TEMPER_INSTANTIATE(Q4_1, common_format)
TEMPER_INSTANTIATE(Q5_0, common_format)
TEMPER_INSTANTIATE(Q5_1, common_format)
TEMPER_INSTANTIATE(Q8_0, common_format)

}  // namespace temper::cuda
