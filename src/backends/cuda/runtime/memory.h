#pragma once

#include <memory>

#include "backends/cuda/runtime/gpu.h"
#include "ops/buffer.h"

namespace temper::cuda {

class DeviceBuffer : public Buffer {
 public:
  // Zeroed memory. Throws OutOfMemory.
  static std::shared_ptr<DeviceBuffer> allocate(std::shared_ptr<const Gpu> gpu, int64_t bytes);
  // Addresses only, until commit().
  static std::shared_ptr<DeviceBuffer> reserve(std::shared_ptr<const Gpu> gpu, int64_t bytes);

  std::byte* data() const { return data_; }
  int64_t size() const final { return size_; }
  void write(int64_t offset, std::span<const std::byte> source) final;
  void read(int64_t offset, std::span<std::byte> target) final;

 protected:
  DeviceBuffer(std::shared_ptr<const Gpu> gpu, int64_t bytes);

  const Gpu& gpu() const { return *gpu_; }
  void zero(int64_t offset, int64_t bytes) const;
  [[noreturn]] void throw_out_of_memory(int64_t bytes) const;

  std::byte* data_ = nullptr;

 private:
  std::shared_ptr<const Gpu> gpu_;
  int64_t size_;
};

// Memory that programs share because they never run at the same time. It grows in place, and goes with the last one.
class SharedArena {
 public:
  explicit SharedArena(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {}
  std::shared_ptr<DeviceBuffer> at_least(int64_t bytes);

 private:
  std::shared_ptr<const Gpu> gpu_;
  std::weak_ptr<DeviceBuffer> current_;
};

}  // namespace temper::cuda
