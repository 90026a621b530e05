#pragma once

#include <array>
#include <map>

#include "backends/cuda/builder.h"
#include "backends/cuda/matmul/params.h"

namespace temper::cuda {

// NVIDIA's cuBLASLt on one GPU. The library is optional, and is loaded when it is first asked for.
class Cublas {
 public:
  static bool is_installed();

  // The operands have one type, and the result has that type or F32. Each batch map has at most one axis.
  void record(Builder& builder, const MatmulParams& product, int64_t batch, bool b_by_columns);

 private:
  struct Recipe;

  std::shared_ptr<void> handle_;
  std::map<std::array<int64_t, 9>, std::shared_ptr<const Recipe>> recipes_;  // A direct call records in every run.
};

}  // namespace temper::cuda
