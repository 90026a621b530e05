#include "engine/page_allocator.h"

#include <algorithm>

#include "core/error.h"

namespace temper {

PageAllocator::PageAllocator(int64_t pages) : capacity_(pages) {
  references_.reserve(pages);
  returned_.reserve(pages);
}

int32_t PageAllocator::allocate() {
  TEMPER_ASSERT(free_pages() > 0);
  if (returned_.empty()) {
    references_.push_back(1);
    return static_cast<int32_t>(references_.size() - 1);
  }
  std::ranges::pop_heap(returned_, std::greater{});
  const int32_t page = returned_.back();
  returned_.pop_back();
  references_[page] = 1;
  return page;
}

void PageAllocator::retain(int32_t page) {
  TEMPER_ASSERT(references_.at(page) > 0);
  ++references_[page];
}

void PageAllocator::release(int32_t page) {
  TEMPER_ASSERT(references_.at(page) > 0);
  if (--references_[page] > 0) return;
  returned_.push_back(page);
  std::ranges::push_heap(returned_, std::greater{});
}

}  // namespace temper
