#include "backends/cuda/experts/wgmma_kernel.cuh"

namespace temper::cuda {

TEMPER_INSTANTIATE(F16, HalfTile)
TEMPER_INSTANTIATE(Q8_0, Tile<quant::Q8_0>)
TEMPER_INSTANTIATE(Q4_0, Tile<quant::Q4_0>)
TEMPER_INSTANTIATE(Q5_0, Tile<quant::Q5_0>)

}  // namespace temper::cuda
