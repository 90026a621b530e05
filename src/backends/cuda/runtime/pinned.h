#pragma once

#include <array>
#include <functional>
#include <memory>

#include "backends/cuda/runtime/memory.h"

namespace temper::cuda {

// Host memory that copies and kernels of every GPU reach at the same address. Throws OutOfMemory.
std::shared_ptr<std::byte> allocate_pinned(const Gpu& gpu, int64_t bytes);

// Sends slabs to the device through a ring of pinned memory, so that the host fills one while others are on the bus.
class Uploader {
 public:
  static constexpr int64_t kSlabBytes = 16 << 20;  // Larger ones work too.

  explicit Uploader(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {}
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  ~Uploader() { cudaStreamSynchronize(gpu_->stream()); }

  // Returns where the bytes that `fill` writes will be on the device, for what joins the stream before the next send.
  const std::byte* send(int64_t bytes, const std::function<void(std::byte*)>& fill);

 private:
  struct Slot {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
    Owned<cudaEvent_t, cudaEventDestroy> copied;
  };

  std::shared_ptr<const Gpu> gpu_;
  std::array<Slot, 4> slots_;
  size_t sent_ = 0;
  std::shared_ptr<DeviceBuffer> landing_;
};

}  // namespace temper::cuda
