#include "backends/cuda/experts/wgmma_kernel.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(Q4_K, Tile<quant::Q4_K>)
TEMPER_INSTANTIATE(Q5_K, Tile<quant::Q5_K>)
TEMPER_INSTANTIATE(Q6_K, Tile<quant::Q6_K>)

}  // namespace temper::cuda
