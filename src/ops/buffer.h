#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace temper {

// Memory on a device: zeroed at first, and aligned to 256 bytes. Transfers are ordered with the programs of the
// back end that made it.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  virtual int64_t size() const = 0;
  // `source` may be reused as soon as this returns.
  virtual void write(int64_t offset, std::span<const std::byte> source) = 0;
  // Waits for the programs that were started before it.
  virtual void read(int64_t offset, std::span<std::byte> target) = 0;
  // Backs the first `bytes` of a reserved buffer with memory. Throws OutOfMemory.
  virtual void commit(int64_t bytes) = 0;
};

}  // namespace temper
