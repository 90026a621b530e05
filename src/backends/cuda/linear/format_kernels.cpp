#include "backends/cuda/linear/format_kernels.h"

#include <map>

namespace temper::cuda {

const FormatKernels& format_kernels(DType dtype) {
#define TEMPER_ENTRY(name, id, weights, bytes) {DType::name, instantiate<DType::name>()},
  static const std::map<DType, FormatKernels> kFormats = {{DType::F16, instantiate<DType::F16>()},
                                                          TEMPER_BLOCK_FORMATS(TEMPER_ENTRY)};
#undef TEMPER_ENTRY
  return kFormats.at(is_float(dtype) ? DType::F16 : dtype);
}

}  // namespace temper::cuda
