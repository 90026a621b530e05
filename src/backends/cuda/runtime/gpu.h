#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>

#include "backends/cuda/runtime/status.h"

namespace temper::cuda {

// An opened GPU: what its kernels may assume, and the one stream that orders all of its work.
class Gpu {
 public:
  // `pose_as` is empty, or "sm_80" or "sm_86" to keep to those chips' instructions and shared memory.
  Gpu(int ordinal, std::string_view pose_as);
  // The same GPU with a stream that is someone else's.
  Gpu(const Gpu& other, cudaStream_t stream);

  void make_current() const;
  cudaStream_t stream() const { return stream_.get(); }
  void synchronize() const;
  int64_t free_bytes() const;

  int ordinal;
  std::string family;  // "sm_90"
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that one block may have.
  // The sm_90a code is loaded: wgmma, tensor maps, and launches that overlap the kernel before them.
  bool hopper = false;
  // Nominal rates, for cost models.
  double bytes_per_us = 0;
  double tensor_flops_per_us = 0;
  // Those whose attributes a launch has set. Asking the driver costs as much as the launch itself.
  mutable std::unordered_set<const void*> configured_kernels;

 private:
  Gpu(const Gpu&) = default;

  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace temper::cuda
