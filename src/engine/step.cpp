#include "engine/step.h"

#include <algorithm>

namespace temper {

void require_prompt_fits(int64_t prompt_tokens, int64_t context) {
  require(prompt_tokens <= context, "the prompt ({} tokens) exceeds the available context size ({} tokens); raise -c",
          prompt_tokens, context);
}

bool RunSplitter::next(std::vector<Piece>& pieces) {
  pieces.clear();
  fill(pieces);
  if (pieces.empty() && kind_ == RowKind::Decode) {
    kind_ = RowKind::Prompt;
    entry_ = 0;
    outputs_before_ = 0;
    fill(pieces);
  }
  return !pieces.empty();
}

void RunSplitter::fill(std::vector<Piece>& pieces) {
  int64_t room = kind_ == RowKind::Decode ? kMaxRunDecodeRows : chunk_rows_;
  for (; entry_ < entries_.size(); outputs_before_ += entries_[entry_++].outputs) {
    const StepEntry& entry = entries_[entry_];
    if (entry.kind != kind_) continue;
    const int64_t left = std::ssize(entry.tokens) - rows_done_;
    if (room == 0 || (kind_ == RowKind::Decode && left > room)) return;

    const int64_t rows = std::min(left, room);
    const int64_t outputs_left = std::min(entry.outputs, left);
    pieces.push_back({.entry = &entry,
                      .first_position = entry.sequence->length() - left,
                      .rows = rows,
                      .outputs = std::max<int64_t>(outputs_left - (left - rows), 0),
                      .first_output = outputs_before_ + entry.outputs - outputs_left});
    room -= rows;
    rows_done_ = rows < left ? rows_done_ + rows : 0;
    if (rows < left) return;
  }
}

}  // namespace temper
