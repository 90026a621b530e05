#include "engine/gain_buffer.h"

#include <algorithm>

namespace temper {

GainBuffer::GainBuffer(const Model& model, Backend& backend, int64_t most_rows) : columns_(model.gain_columns) {
  if (!columns_.empty()) buffer_ = backend.reserve(size_bytes(DType::F32, most_rows * std::ssize(columns_)));
}

Value GainBuffer::bind(Plan& plan, int64_t rows) const {
  const Value gains = plan.bind(buffer_, 0, DType::F32, {rows, std::ssize(columns_)});
  buffer_->commit(gains.bytes());
  return gains;
}

void GainBuffer::set(std::span<const AdapterScales* const> rows) {
  if (held_.size() < rows.size()) held_.resize(rows.size());  // The buffer starts as zeros, which is no adapter.
  size_t first = 0;
  while (first < rows.size() && held_[first] == *rows[first]) ++first;
  if (first == rows.size()) return;

  staged_.clear();
  for (const AdapterScales* scales : rows.subspan(first)) {
    for (const GainColumn& column : columns_) staged_.push_back(column.gain * (*scales)[column.adapter]);
  }
  buffer_->write(size_bytes(DType::F32, first * columns_.size()), std::as_bytes(std::span(staged_)));
  for (size_t row = first; row < rows.size(); ++row) held_[row] = *rows[row];
}

}  // namespace temper
