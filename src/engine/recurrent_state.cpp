#include "engine/recurrent_state.h"

#include <algorithm>

namespace temper {

RecurrentState RecurrentState::fork(PageAllocator& allocator, int64_t count) const {
  RecurrentState copy(allocator);
  copy.slot_ = slot_;
  copy.length_ = count;
  copy.stored_ = stored_;
  copy.earliest_ = earliest_;
  copy.skipped_ = skipped_;
  return copy;
}

StateSpan RecurrentState::advance(PageAllocator& allocator, int64_t rows, RowKind kind, bool tentative) {
  const bool logged = kind == RowKind::Decode;
  const bool moves = needs_slot();
  const int64_t end = length_ + rows;
  const int64_t settled = logged && tentative && !moves ? std::max(stored_, end - kLogRows) : length_;
  const std::shared_ptr<const int32_t> from = slot_;
  if (moves) slot_ = allocator.allocate_slot();
  const StateSpan span{.row_count = static_cast<int32_t>(rows),
                       .position = static_cast<int32_t>(length_),
                       .stored = static_cast<int32_t>(stored_),
                       .settled = static_cast<int32_t>(settled),
                       .from = from ? *from : *slot_,
                       .to = *slot_};
  stored_ = logged ? settled : end;
  // A new slot lacks the hidden state of the row before these, from which the MTP block would go on.
  earliest_ = std::max({earliest_, stored_, moves ? length_ + 1 : 0});
  skipped_ += logged ? 0 : rows - 1;
  length_ = end;
  return span;
}

}  // namespace temper
