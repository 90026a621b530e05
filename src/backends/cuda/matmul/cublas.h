#pragma once

#include "backends/cuda/builder.h"
#include "backends/cuda/matmul/params.h"

namespace temper::cuda {

// NVIDIA's cuBLASLt on one GPU. The library is optional, and is loaded when it is first asked for.
class Cublas {
 public:
  static bool is_installed();

  // The operands have one type, and the result has that type or F32. Each batch map has at most one axis.
  void record(Builder& builder, const MatmulParams& product, int64_t batch);

 private:
  std::shared_ptr<void> handle_;
};

}  // namespace temper::cuda
