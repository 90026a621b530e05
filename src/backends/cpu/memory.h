#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ops/buffer.h"

namespace temper::cpu {

// Throws OutOfMemory unless the system can back this many more bytes. Left to itself, it would kill the process later.
void require_memory(int64_t bytes);

// Zeroed addresses, which take memory when they are first touched.
class Mapping {
 public:
  enum class Pages { Small, Huge };  // Huge pages spare the TLB, but a touch takes 2 MB.

  Mapping(int64_t bytes, Pages pages);  // Throws OutOfMemory.
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  void* start_;
  size_t mapped_bytes_;
  std::byte* data_;
  int64_t size_;
};

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(int64_t bytes) : mapping_(bytes, Mapping::Pages::Small) {}

  std::byte* data() const { return mapping_.data(); }
  int64_t size() const override { return mapping_.size(); }
  void write(int64_t offset, std::span<const std::byte> source) override;
  void read(int64_t offset, std::span<std::byte> target) override;
  void commit(int64_t bytes) override;

 private:
  Mapping mapping_;
  int64_t committed_ = 0;
};

// Memory that programs share. It holds nothing between runs, and moves when it grows.
class Arena {
 public:
  std::byte* data() const { return data_; }
  void grow_to(int64_t bytes);
  void point_at(std::byte* memory) { data_ = memory; }  // In place of growing.

 private:
  std::unique_ptr<Mapping> mapping_;
  std::byte* data_ = nullptr;
};

// Stands in a plan for the memory of whoever calls an operator directly, which is elsewhere in each run.
class BorrowedBuffer final : public Buffer {
 public:
  explicit BorrowedBuffer(int64_t bytes) : size_(bytes) {}

  int64_t size() const override { return size_; }
  void write(int64_t offset, std::span<const std::byte> source) override;
  void read(int64_t offset, std::span<std::byte> target) override;
  void commit(int64_t /*bytes*/) override {}

  Arena memory;

 private:
  int64_t size_;
};

// Lays weights end to end in large slabs, so that small tensors get huge pages too. A slab goes with its last tensor.
class WeightHeap {
 public:
  std::shared_ptr<std::byte> allocate(int64_t bytes);

 private:
  std::weak_ptr<Mapping> slab_;
  int64_t used_ = 0;
};

}  // namespace temper::cpu
