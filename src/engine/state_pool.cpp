#include "engine/state_pool.h"

#include "engine/placement/layer_memory.h"

namespace temper {
namespace {

static_assert(kMaxSequenceDecodeRows <= kLogRows);

constexpr int64_t kHiddenCells = kLogRows + 1;  // The rows that can be dropped, and the one before them.

}  // namespace

StatePool::StatePool(const Model& model, Backend& backend, const PageAllocator& allocator, int64_t most_rows)
    : allocator_(allocator), width_(model.width()), most_rows_(most_rows) {
  if (!allocator.recurrent()) return;
  const int64_t slots = allocator.slots().capacity();
  for (const Block& block : model.blocks) {
    const int64_t floats = block.mixer->state_floats();
    const int64_t bytes = size_bytes(DType::F32, slots * floats);
    layers_.push_back({floats > 0 ? reserve_for_layer(backend, std::ssize(layers_), bytes) : nullptr, floats});
  }
  if (model.mtp) {
    hidden_ = reserve_for_layer(backend, std::ssize(layers_), size_bytes(DType::F32, hidden_row(slots, 0) * width_));
  }
  commit(1);
}

void StatePool::commit(int64_t slots) {
  if (slots <= committed_slots_) return;
  for (const auto& [buffer, slot_floats] : layers_) {
    if (buffer) buffer->commit(size_bytes(DType::F32, slots * slot_floats));
  }
  if (hidden_) hidden_->commit(size_bytes(DType::F32, hidden_row(slots, 0) * width_));
  committed_slots_ = slots;
}

int32_t StatePool::hidden_row(int64_t slot, int64_t cell) const {
  return static_cast<int32_t>(most_rows_ + 1 + slot * kHiddenCells + cell % kHiddenCells);
}

int32_t StatePool::last_hidden_row(const RecurrentState& state) const {
  return state.length() == 0 ? static_cast<int32_t>(most_rows_) : hidden_row(*state.slot(), state.cell());
}

size_t StatePool::advance(std::span<const Piece> pieces, StateInputs& inputs) {
  inputs.clear();
  if (!allocator_.recurrent()) return pieces.size();

  // A slot that one sequence leaves is still being read, so no other may write it until the next run.
  std::vector<std::shared_ptr<const int32_t>> left_behind;
  int32_t row = 0;
  for (const Piece& piece : pieces) {
    const StepEntry& entry = *piece.entry;
    const RecurrentState& state = entry.sequence->state();
    if (state.needs_slot()) {
      if (allocator_.slots().free_pages() == 0) break;
      left_behind.push_back(state.slot());
    }
    int32_t previous = last_hidden_row(state);
    StateSpan& span =
        inputs.sequences.emplace_back(entry.sequence->advance_state(piece.rows, entry.kind, entry.tentative));
    span.first_row = row;
    for (int64_t later = piece.rows - 1; hidden_ && later >= 0; --later) {
      const bool kept = entry.kind == RowKind::Decode || later == 0;
      inputs.previous_rows.push_back(previous);
      previous = kept ? hidden_row(span.to, state.cell() - later) : static_cast<int32_t>(inputs.own_rows.size());
      inputs.own_rows.push_back(previous);
    }
    row += span.row_count;
  }
  TEMPER_ASSERT(!inputs.sequences.empty());
  commit(allocator_.slots().high_water());
  return inputs.sequences.size();
}

void StatePool::add_draft(const Sequence& sequence, int32_t lane, bool is_first, StateInputs& inputs) const {
  inputs.previous_rows.push_back(is_first ? last_hidden_row(sequence.state()) : lane);
  inputs.own_rows.push_back(lane);
}

void StatePool::bind(Plan& plan, PassState& state) const {
  const auto whole = [&](const std::shared_ptr<Buffer>& buffer, int64_t rows, int64_t columns) {
    return buffer ? plan.bind(buffer, 0, DType::F32, {rows, columns}) : Value{};
  };
  if (!allocator_.recurrent()) return;
  const int64_t slots = allocator_.slots().capacity();
  for (const auto& [buffer, slot_floats] : layers_) state.slots.push_back(whole(buffer, slots, slot_floats));
  state.hidden = whole(hidden_, hidden_row(slots, 0), width_);
}

}  // namespace temper
