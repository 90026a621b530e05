#pragma once

#include <cstdint>
#include <string_view>

#include "backends/cuda/runtime/status.h"

namespace temper::cuda {

// An opened GPU: what its kernels may assume, and the one stream that orders all of its work.
class Gpu {
 public:
  // `pose_as` is empty, or "sm_80" or "sm_86" to keep to those chips' instructions and shared memory.
  Gpu(int ordinal, std::string_view pose_as);

  void make_current() const;
  cudaStream_t stream() const { return stream_.get(); }
  void synchronize() const;
  int64_t free_bytes() const;

  int ordinal;
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that one block may have.
  // The sm_90a code is loaded: wgmma, tensor maps, and launches that overlap the kernel before them.
  bool hopper = false;
  // Nominal rates, for cost models.
  double bytes_per_us = 0;
  double tensor_flops_per_us = 0;

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace temper::cuda
