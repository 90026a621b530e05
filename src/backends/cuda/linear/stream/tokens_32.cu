#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template <>
Kernel<StreamParams> stream_kernel<4>() {
  return stream_products<4>;
}

}  // namespace temper::cuda
