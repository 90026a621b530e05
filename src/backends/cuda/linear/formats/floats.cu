#include "backends/cuda/linear/formats/instantiate.cuh"

namespace temper::cuda {

template <>
FormatKernels instantiate<DType::F16>() {
  return common_format<HalfTile>();
}

}  // namespace temper::cuda
