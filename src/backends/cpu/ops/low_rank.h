#pragma once

#include <vector>

#include "backends/cpu/builder.h"
#include "backends/cpu/tensor_kernels.h"
#include "ops/linear.h"

namespace temper::cpu {

// The tasks that leave a Linear's narrow activations, (x down^T) * gains, in memory as F32 [rows, rank]. They read x
// unrounded, and so share the stage that rounds it for the base product.
class DownProjection {
 public:
  DownProjection(Builder& builder, const Linear& op);

  int64_t rank() const { return rank_; }
  int64_t narrow_bytes() const { return size_bytes(DType::F32, rows_ * rank_); }
  int64_t tasks() const;
  void run(int64_t task, float* narrow) const;

 private:
  // Some ranks of one projection. A task is one of these for one tile of rows.
  struct Band {
    const LowRankKernels* kernels;
    Ref<const std::byte> down;
    int64_t first_rank;  // Among the Linear's.
    int ranks;
  };

  int64_t rows_;
  int64_t inputs_;
  int64_t rank_;
  Ref<const float> x_;
  Ref<const float> gains_;
  int64_t gains_stride_;
  std::vector<Band> bands_;
};

}  // namespace temper::cpu
