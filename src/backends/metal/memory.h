#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backends/metal/gpu.h"
#include "core/tensor.h"
#include "ops/buffer.h"

namespace temper::metal {

// A Metal buffer that the host and the GPU both address. Its methods throw OutOfMemory.
class Memory {
 public:
  explicit Memory(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { clear(); }

  // Replaces the buffer with a new one, zeroed.
  void allocate(int64_t bytes);
  // Replaces it with a view of whole pages that `owner` keeps mapped. False if Metal will not take them.
  bool wrap(const void* pages, int64_t bytes, std::shared_ptr<const void> owner);

  Id handle() const { return handle_; }
  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  void require_room(int64_t bytes) const;
  void adopt(Ref handle, int64_t bytes);
  void clear();

  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<const void> owner_;
  Ref handle_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

class MetalBuffer final : public Buffer {
 public:
  enum class Backing { Now, OnCommit };

  MetalBuffer(std::shared_ptr<Gpu> gpu, int64_t bytes, Backing backing);

  int64_t size() const override { return size_; }
  void write(int64_t offset, std::span<const std::byte> source) override;
  void read(int64_t offset, std::span<std::byte> target) override;
  void commit(int64_t bytes) override;

  const Memory& memory() const { return memory_; }

 private:
  std::byte* settled(int64_t offset, size_t bytes);

  std::shared_ptr<Gpu> gpu_;
  int64_t size_;
  std::shared_ptr<void> reservation_;  // Null unless it is backed on commit.
  Memory memory_;
};

// The GPU's views of weights, which it reads in the file's own layout. A view lasts while a program holds it,
// and whoever holds one must hold its weights too.
class WeightViews {
 public:
  struct View {
    std::shared_ptr<const Memory> memory;
    int64_t offset = 0;  // A multiple of 16.
  };

  explicit WeightViews(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}
  // Several weights are copied, end to end.
  View get(const std::vector<Weight>& weights);

 private:
  struct Entry {
    std::weak_ptr<const Memory> memory;
    int64_t offset = 0;
  };

  std::shared_ptr<Gpu> gpu_;
  std::map<std::vector<const HostTensor*>, Entry> entries_;
};

}  // namespace temper::metal
