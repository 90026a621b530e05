#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template <>
Kernel<StreamParams> stream_kernel<2>() {
  return stream_products<2>;
}

}  // namespace temper::cuda
