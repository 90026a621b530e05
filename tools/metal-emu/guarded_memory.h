#pragma once

#include <cstddef>

namespace temper::emu {

// Memory that ends, within 16 bytes, at pages that fault when touched. What lies just before it reads as NaN.
class GuardedMemory {
 public:
  explicit GuardedMemory(size_t capacity);  // Zeroed.
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  // The last `bytes` of it, aligned to 16. AddressSanitizer guards both ends of the latest tail, to the byte.
  std::byte* tail(size_t bytes);

 private:
  std::byte* start_;
  size_t size_;
};

}  // namespace temper::emu
