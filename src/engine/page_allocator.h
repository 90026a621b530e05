#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace temper {

// Hands out the pages of the KV pool, which sequences may share. The lowest free page always goes first, so that the
// pool is backed by memory only as far as it has ever been full.
//
// For a recurrent model it also counts states, of which each sequence that is not empty takes one, and hands out the
// slots that hold them. Sequences share a slot until one moves on, so there is a slot for whoever needs it.
class PageAllocator {
 public:
  struct ReturnState {
    void operator()(PageAllocator* allocator) const { ++allocator->free_states_; }
  };
  using StateClaim = std::unique_ptr<PageAllocator, ReturnState>;

  explicit PageAllocator(int64_t pages, int64_t states = 0);  // A model with only attention has no states.
  PageAllocator(const PageAllocator&) = delete;
  PageAllocator& operator=(const PageAllocator&) = delete;

  int32_t allocate();  // A page must be free.
  void retain(int32_t page);
  void release(int32_t page);
  bool is_shared(int32_t page) const { return references_[page] > 1; }

  int64_t capacity() const { return capacity_; }
  int64_t free_pages() const { return capacity_ - high_water() + std::ssize(returned_); }
  int64_t high_water() const { return std::ssize(references_); }  // No page from here on has ever been used.

  bool recurrent() const { return slots_ != nullptr; }
  int64_t free_states() const { return free_states_; }  // Without limit, unless it is recurrent.
  StateClaim claim_state();                             // One must be free.
  const PageAllocator& slots() const { return *slots_; }
  std::shared_ptr<const int32_t> allocate_slot();  // One must be free. The last holder returns it.

 private:
  int64_t capacity_;
  std::vector<int32_t> references_;
  std::vector<int32_t> returned_;  // A heap, lowest first, of the free pages below the high-water mark.
  int64_t free_states_;
  std::unique_ptr<PageAllocator> slots_;
};

}  // namespace temper
