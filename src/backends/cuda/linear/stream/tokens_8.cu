#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

template <>
Kernel<StreamParams> stream_kernel<1>() {
  return stream_products<1>;
}

}  // namespace temper::cuda
