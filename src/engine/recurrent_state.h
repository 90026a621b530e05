#pragma once

#include <memory>

#include "engine/page_allocator.h"
#include "ops/delta_state.h"
#include "ops/op.h"

namespace temper {

// Where one sequence's recurrent state lies, and how far back it can go. It touches no device. A copy shares the slot
// until either is advanced.
class RecurrentState {
 public:
  RecurrentState() = default;
  explicit RecurrentState(PageAllocator& allocator) : claim_(allocator.claim_state()) {}

  int64_t length() const { return length_; }
  const std::shared_ptr<const int32_t>& slot() const { return slot_; }
  // Numbers the hidden states that a slot keeps for an MTP block, which are those of decode rows and of the last row of
  // each run of prompt rows. This is the latest's.
  int64_t cell() const { return length_ - skipped_; }
  bool reaches(int64_t count) const { return earliest_ <= count && count <= length_; }

  void truncate(int64_t count) { length_ = count; }  // It must reach that.
  RecurrentState fork(PageAllocator& allocator, int64_t count) const;

  // Whether advance() takes a slot from the allocator.
  bool needs_slot() const { return slot_.use_count() != 1; }
  // Counts `rows` more as computed, and returns what the device must do to make it so. `first_row` is left at zero.
  StateSpan advance(PageAllocator& allocator, int64_t rows, RowKind kind, bool tentative);

 private:
  PageAllocator::StateClaim claim_;
  std::shared_ptr<const int32_t> slot_;
  int64_t length_ = 0;
  int64_t stored_ = 0;    // As in StateSpan.
  int64_t earliest_ = 0;  // The least length that it can go back to.
  int64_t skipped_ = 0;
};

}  // namespace temper
