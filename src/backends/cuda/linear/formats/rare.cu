#include "backends/cuda/linear/formats/instantiate.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(IQ1_S, rare_format)
TEMPER_INSTANTIATE(IQ1_M, rare_format)
TEMPER_INSTANTIATE(IQ2_XXS, rare_format)
TEMPER_INSTANTIATE(IQ2_XS, rare_format)
TEMPER_INSTANTIATE(IQ2_S, rare_format)
TEMPER_INSTANTIATE(IQ3_XXS, rare_format)
TEMPER_INSTANTIATE(IQ3_S, rare_format)
TEMPER_INSTANTIATE(TQ1_0, rare_format)
TEMPER_INSTANTIATE(TQ2_0, rare_format)
TEMPER_INSTANTIATE(MXFP4, rare_format)
TEMPER_INSTANTIATE(NVFP4, rare_format)
TEMPER_INSTANTIATE(Q1_0, rare_format)
TEMPER_INSTANTIATE(Q2_0, rare_format)

}  // namespace temper::cuda
