#include "engine/page_allocator.h"

#include <algorithm>
#include <limits>

#include "core/error.h"

namespace temper {

PageAllocator::PageAllocator(int64_t pages, int64_t states)
    : capacity_(pages),
      free_states_(states > 0 ? states : std::numeric_limits<int32_t>::max()),
      slots_(states > 0 ? std::make_unique<PageAllocator>(states) : nullptr) {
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

PageAllocator::StateClaim PageAllocator::claim_state() {
  TEMPER_ASSERT(free_states_ > 0);
  --free_states_;
  return StateClaim(this);
}

std::shared_ptr<const int32_t> PageAllocator::allocate_slot() {
  return {new int32_t(slots_->allocate()),
          [this](const int32_t* slot) { slots_->release(*std::unique_ptr<const int32_t>(slot)); }};
}

}  // namespace temper
