#include "backends/cuda/linear/formats/instantiate.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(IQ4_NL, common_format)
TEMPER_INSTANTIATE(IQ4_XS, common_format)

}  // namespace temper::cuda
