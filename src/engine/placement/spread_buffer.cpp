#include "engine/placement/spread_buffer.h"

#include <algorithm>
#include <vector>

namespace temper {
namespace {

void copy(Buffer& source, Buffer& target, int64_t offset, int64_t bytes) {
  if (bytes <= 0) return;
  std::vector<std::byte> staged(bytes);
  source.read(offset, staged);
  target.write(offset, staged);
}

}  // namespace

void SpreadBuffer::write(int64_t offset, std::span<const std::byte> source) {
  if (copies_.empty()) on(home_);
  for (const auto& [device, buffer] : copies_) buffer->write(offset, source);
}

void SpreadBuffer::read(int64_t offset, std::span<std::byte> target) {
  on(copies_.empty() ? home_ : copies_.begin()->first)->read(offset, target);
}

void SpreadBuffer::commit(int64_t bytes) {
  for (const auto& [device, buffer] : copies_) buffer->commit(bytes);
  committed_ = std::max(committed_, bytes);
}

const std::shared_ptr<Buffer>& SpreadBuffer::on(int device) {
  if (const auto found = copies_.find(device); found != copies_.end()) return found->second;
  TEMPER_ASSERT(!layer_ || device == home_);
  Backend& backend = *(*devices_)[device].backend;
  const std::shared_ptr<Buffer> buffer = committed_ == size_ ? backend.allocate(size_) : backend.reserve(size_);
  buffer->commit(committed_);
  if (!copies_.empty()) copy(*copies_.begin()->second, *buffer, 0, committed_);
  return copies_[device] = buffer;
}

void SpreadBuffer::publish(int device, int64_t offset, int64_t bytes) {
  for (const auto& [other, buffer] : copies_) {
    if (other != device) copy(*copies_.at(device), *buffer, offset, std::min(bytes, committed_ - offset));
  }
}

}  // namespace temper
