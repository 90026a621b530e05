#include "backends/cuda/linear/stream_kernel.cuh"

namespace temper::cuda {

Kernel<StreamParams> wide_stream_kernel(int token_tiles) {
  return token_tiles == 2 ? stream_products<StreamShape<2, StreamScope::Any, true, false>>
                          : stream_products<StreamShape<4, StreamScope::Any, true, false>>;
}

}  // namespace temper::cuda
