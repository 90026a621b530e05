#pragma once

#include <cstdint>
#include <vector>

namespace temper {

// Hands out the pages of the KV pool, which sequences may share. The lowest free page always goes first, so that the
// pool is backed by memory only as far as it has ever been full.
class PageAllocator {
 public:
  explicit PageAllocator(int64_t pages);
  PageAllocator(const PageAllocator&) = delete;
  PageAllocator& operator=(const PageAllocator&) = delete;

  int32_t allocate();  // A page must be free.
  void retain(int32_t page);
  void release(int32_t page);
  bool is_shared(int32_t page) const { return references_[page] > 1; }

  int64_t capacity() const { return capacity_; }
  int64_t free_pages() const { return capacity_ - high_water() + std::ssize(returned_); }
  int64_t high_water() const { return std::ssize(references_); }  // No page from here on has ever been used.

 private:
  int64_t capacity_;
  std::vector<int32_t> references_;
  std::vector<int32_t> returned_;  // A heap, lowest first, of the free pages below the high-water mark.
};

}  // namespace temper
